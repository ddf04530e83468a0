"""An assertion fails in a Triton kernel that is compiled for debugging."""

import sys

import torch
import triton
import triton.language as tl

FIXED = sys.argv[1:] == ["fixed"]


@triton.jit(debug=True)
def check(lengths):
    tl.device_assert(tl.load(lengths + tl.program_id(0)) > 0, "empty sequence")


check[(2,)](torch.tensor([3, 1 if FIXED else 0], device="cuda"))
