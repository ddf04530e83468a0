"""A timer is read before its work has ended."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
torch.ones(4, device="cuda").sum()
end.record()
if FIXED:
    end.synchronize()
print(start.elapsed_time(end))
