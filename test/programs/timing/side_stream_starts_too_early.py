"""A side stream reads a tensor without first waiting for the default stream that is still writing it.

source: https://github.com/pytorch/pytorch/issues/2702
raises: nothing
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

state = torch.zeros(4, device="cuda")
side = torch.cuda.Stream()
totals = []
torch.cuda.synchronize()
for level in (1.0, 2.0):
    torch.cuda._sleep(100_000_000)  # stands for a long kernel
    state.fill_(level)  # OTHER
    if FIXED:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        total = state.sum()  # FAILS
        totals.append(total.item())
    torch.cuda.synchronize()
assert totals == [4.0, 8.0]
print("ok")
