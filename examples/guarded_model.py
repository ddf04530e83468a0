"""A model that uses the ops: forward, backward, compiled, and a wrong-device out= refused."""

import torch

import torch_devcheck as dc


class Scorer(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = torch.nn.Linear(width, 1)

    @dc.checked_outputs(host=1)  # the shape belongs on the CPU
    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        dc.expect_same_device([self.project.weight, x, mask], "weight_x_mask")
        return dc.sigmoid(self.project(dc.tanh_(x * mask))), dc.shape_as_tensor(x)


torch.manual_seed(0)
device = dc.Device("cuda" if torch.cuda.is_available() else "cpu")
with device:
    model, x, mask = Scorer(8), torch.randn(4, 8), torch.ones(4, 8)

scores, shape = model(x, mask)
print(f"forward:  scores on {scores.device}, shape {shape.tolist()} on {shape.device}")

(gradient,) = torch.autograd.grad(scores.sum(), model.project.weight)
print(f"backward: gradient norm {gradient.norm():.3f}")

compiled_scores, _ = torch.compile(model, fullgraph=True)(x, mask)
dc.assert_close(compiled_scores, scores)
print("compiled: equal to eager")

try:
    dc.ceil(x, out=torch.empty(4, 8, device="cpu" if x.is_cuda else "meta"))
except RuntimeError as error:
    print(f"refused:  {error}")
