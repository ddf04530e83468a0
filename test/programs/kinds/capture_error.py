"""A captured step branches on a value."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    is_large = x.max() > 1
    y = torch.where(is_large, x / 2, x) if FIXED else x / 2 if is_large else x
