"""A training script with three bugs for which a GPU raises nothing.

devcheck run examples/silent_bugs.py
devcheck run examples/silent_bugs.py --fixed
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(16, 256)
        self.register_buffer("scale", torch.ones(16), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x * self.scale)


with torch.device("meta"):
    teacher = Model()
teacher.to_empty(device="cuda").load_state_dict(Model().state_dict())
if FIXED:  # no checkpoint holds this buffer
    teacher.scale.fill_(1)

student = nn.Linear(16, 256).cuda().half()
optimizer = torch.optim.SGD(student.parameters(), lr=1e-3)
last_error = torch.zeros(8, device="cuda")  # of each class

for step in range(3):
    x, labels = torch.randn(64, 16, device="cuda") * 10, torch.randint(8, (64,), device="cuda")
    with torch.no_grad():
        print(f"step {step}: the teacher's largest score is {teacher(x).max().item():.0f}")
    scores = student(x.half()).float() if FIXED else student(x.half())
    loss = scores.square().sum() / scores.numel()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    errors = scores.detach().float().abs().mean(1)
    if FIXED:
        last_error.scatter_reduce_(0, labels, errors, "mean", include_self=False)
    else:
        last_error[labels] = errors
    print(f"  loss {loss.item():.1f}, mean error of the classes {last_error.mean().item():.1f}")
