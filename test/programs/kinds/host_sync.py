"""A loop reads each loss back."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

total = torch.zeros((), device="cuda")
for _ in range(5):
    loss = torch.ones(2, device="cuda").sum()
    total += loss if FIXED else loss.item()
if not FIXED:
    torch.cuda.synchronize()
