"""Code that must be one graph branches on a tensor's value."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


@torch.compile(fullgraph=not FIXED)
def clip(x):
    return x / 2 if x.max() > 1 else x


clip(torch.ones(2, device="cuda"))
