"""A fake kernel promises its input's strides, and the real one packs its result."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


@torch.library.custom_op("example::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous() * 2


double.register_fake(lambda x: x.new_empty(x.shape) if FIXED else torch.empty_like(x))


@torch.compile
def step(x):
    return double(x) + 1


step(torch.ones(2, 3, device="cuda").T)
