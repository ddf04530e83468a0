"""A Triton block's size is not a power of two."""

import sys

import torch
import triton
import triton.language as tl

FIXED = sys.argv[1:] == ["fixed"]


@triton.jit
def fill(target, BLOCK: tl.constexpr):
    tl.store(target + tl.arange(0, BLOCK), 1.0)


fill[(1,)](torch.empty(8, device="cuda"), 8 if FIXED else 6)
