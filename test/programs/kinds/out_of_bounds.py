"""A Triton kernel is given a count that is larger than its tensor."""

import sys

import torch
import triton
import triton.language as tl

FIXED = sys.argv[1:] == ["fixed"]


@triton.jit
def fill(target, count):
    at = tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.store(target + at, 1.0, mask=at < count)


y = torch.empty(6, device="cuda")
fill[(2,)](y, 6 if FIXED else 8)
