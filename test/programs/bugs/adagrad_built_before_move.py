"""Adagrad allocates its accumulators when constructed, which here is before the model moves.

source: https://github.com/apple/pfl-research/pull/76
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def prepare(model, device):
    if FIXED:
        model.to(device)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.25)  # BORN
    model.to(device)
    return optimizer


model = torch.nn.Linear(3, 1, bias=False)
torch.nn.init.ones_(model.weight)
optimizer = prepare(model, "cuda")
model(torch.ones(2, 3, device="cuda")).sum().backward()
optimizer.step()  # FAILS
assert abs(model.weight.mean().item() - 0.75) < 1e-5
print("ok")
