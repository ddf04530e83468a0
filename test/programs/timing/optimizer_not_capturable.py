"""AdamW's step is captured although the optimizer was built without capturable=True.

source: https://github.com/Lightning-AI/pytorch-lightning/issues/18501
raises: RuntimeError
message: Attempting CUDA graph capture of step()
confidence: medium
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

weight = torch.nn.Parameter(torch.zeros(2, device="cuda"))
weight.grad = torch.ones(2, device="cuda")
optimizer = torch.optim.AdamW([weight], lr=0.5, weight_decay=0.0, capturable=FIXED)
optimizer.step()  # warm-up; with a constant gradient, each step moves by the rate

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    optimizer.step()  # FAILS
graph.replay()
graph.replay()
assert abs(weight[0].item() + 1.5) < 1e-3
print("ok")
