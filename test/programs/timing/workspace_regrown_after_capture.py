"""A shared table is reallocated to grow, and an earlier graph replays against the freed block.

source: https://github.com/sgl-project/sglang/issues/29216
raises: nothing
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]
tables = {}


def angles(length):
    key = length if FIXED else "shared"
    if key not in tables or len(tables[key]) < length:
        tables[key] = torch.arange(float(length), device="cuda")
    return tables[key][:length]


x = torch.full((4,), 2.0, device="cuda")
y = x * angles(4)  # warm-up
small = torch.cuda.CUDAGraph()
with torch.cuda.graph(small):
    y = x * angles(4)

assert angles(8).sum().item() == 28.0  # a larger request arrives
others = [torch.full((4,), -1.0, device="cuda") for _ in range(4)]
small.replay()  # FAILS
assert y.tolist() == [0.0, 2.0, 4.0, 6.0]
print("ok")
