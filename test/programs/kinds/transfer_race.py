"""A download is read before it has arrived."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

losses = torch.ones(4, device="cuda").to("cpu", non_blocking=True)
if FIXED:
    torch.cuda.synchronize()
print(losses.tolist())
