"""Indexing by a boolean mask waits for the GPU, which a capture forbids.

source: https://github.com/pytorch/pytorch/issues/78549
raises: RuntimeError
message: operation not permitted when stream is capturing
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def mean_of_nonempty(counts):
    used = counts > 0
    if FIXED:
        return (counts * used).sum() / used.sum()
    return counts[used].mean()  # FAILS


counts = torch.tensor([2.0, 0.0, 4.0], device="cuda")
assert mean_of_nonempty(counts).item() == 3.0
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    mean = mean_of_nonempty(counts)
counts.copy_(torch.tensor([0.0, 0.0, 8.0]))
graph.replay()
assert mean.item() == 8.0
print("ok")
