"""CUDA chunks are concatenated with out= into a buffer that was allocated on the CPU.

source: https://github.com/pytorch/pytorch/pull/53004
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Collector:
    def __init__(self, rows, width, device):
        if FIXED:
            self.store = torch.empty(rows, width, device=device)
        else:
            self.store = torch.empty(rows, width)  # BORN

    def fill(self, chunks):
        torch.cat(chunks, out=self.store)  # FAILS
        return self.store


chunks = [torch.full((2, 3), value, device="cuda") for value in (1.0, 2.0)]
joined = Collector(4, 3, "cuda").fill(chunks)
assert joined.sum(dim=1).tolist() == [3.0, 3.0, 6.0, 6.0]
print("ok")
