"""Convolutions sit in a Python list, so moving the parent module does not move them.

source: https://github.com/Lightning-AI/pytorch-lightning/issues/2623
raises: RuntimeError
message: Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor) should be the same
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Smoother(torch.nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = torch.nn.ModuleList() if FIXED else []
        for _ in range(depth):
            conv = torch.nn.Conv1d(1, 1, 2, bias=False)  # BORN
            torch.nn.init.constant_(conv.weight, 0.5)
            self.layers.append(conv)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)  # FAILS
        return x


model = Smoother(depth=2).to("cuda")
out = model(torch.tensor([[[0.0, 4.0, 8.0, 4.0]]], device="cuda"))
assert torch.allclose(out.flatten().cpu(), torch.tensor([4.0, 6.0]), atol=1e-2)
print("ok")
