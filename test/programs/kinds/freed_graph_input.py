"""A graph's input is replaced, where it should be refilled."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x * 2
batch = torch.rand(4, device="cuda")
x = x.copy_(batch) if FIXED else batch
graph.replay()
