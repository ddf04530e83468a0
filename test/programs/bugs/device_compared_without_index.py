"""A guard compares a tensor's indexed device with an index-free one, and the two are never equal.

source: https://github.com/GFNOrg/torchgfn/pull/294
raises: AssertionError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Grid:
    def __init__(self, size, device):
        self.device = torch.device(device)
        self.corner = torch.full((2,), size - 1, device=self.device)
        if FIXED:
            self.device = self.corner.device

    def advance(self, cells):
        assert cells.device == self.device  # FAILS
        return torch.minimum(cells + 1, self.corner)


grid = Grid(4, "cuda")
cells = torch.tensor([[0, 3], [2, 1]], device="cuda")
assert grid.advance(cells).tolist() == [[1, 3], [3, 2]]
print("ok")
