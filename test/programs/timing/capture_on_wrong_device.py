"""The capture runs on cuda:0 while the tensors are on cuda:1, so the work runs once and the graph is empty.

source: https://github.com/pytorch/pytorch/issues/87894
raises: nothing
shows: a wrong value
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]
if FIXED:
    torch.cuda.set_device(1)

x, y = torch.ones(2, device="cuda:1"), torch.zeros(2, device="cuda:1")
torch.mul(x, 3, out=y)  # warm-up
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    torch.mul(x, 3, out=y)  # FAILS
x.fill_(2.0)
graph.replay()
assert y.tolist() == [6.0, 6.0]
print("ok")
