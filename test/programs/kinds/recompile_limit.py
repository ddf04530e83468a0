"""A function that must be one graph is compiled anew for each length."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

torch._dynamo.config.recompile_limit = 2


@torch.compile(fullgraph=True, dynamic=FIXED)
def double(x):
    return x * 2


double(torch.ones(2, device="cuda"))
double(torch.ones(3, device="cuda"))
double(torch.ones(4, device="cuda"))
