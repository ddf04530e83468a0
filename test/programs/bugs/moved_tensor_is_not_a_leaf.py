"""A tensor is marked trainable on the CPU and then moved, so the optimizer gets a non-leaf copy.

source: https://github.com/vinsis/ternary-quantization/issues/4
raises: ValueError
message: optimize a non-leaf Tensor
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def fit_gain(x, y, steps):
    if FIXED:
        gain = torch.zeros(2, device=x.device, requires_grad=True)
    else:
        gain = torch.zeros(2, requires_grad=True).to(x.device)  # BORN
    optimizer = torch.optim.SGD([gain], lr=0.25)  # FAILS
    for _ in range(steps):
        optimizer.zero_grad()
        (gain * x - y).square().sum().backward()
        optimizer.step()
    return gain.detach()


x = torch.ones(2, device="cuda")
y = torch.tensor([4.0, 8.0], device="cuda")
assert fit_gain(x, y, steps=2).tolist() == [3.0, 6.0]
print("ok")
