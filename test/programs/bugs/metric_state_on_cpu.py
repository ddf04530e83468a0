"""A metric object is never moved, so CUDA counts are added in place to its CPU table.

source: https://github.com/Lightning-AI/torchmetrics/issues/275
raises: RuntimeError
message: Expected all tensors to be on the same device
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Confusion(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.classes = classes
        self.register_buffer("table", torch.zeros(classes, classes).long())  # BORN

    def update(self, guess, truth):
        cells = torch.bincount(truth * self.classes + guess, minlength=self.classes**2)
        self.table += cells.view_as(self.table)  # FAILS


metric = Confusion(2)
if FIXED:
    metric.to("cuda")
guess = torch.tensor([0, 1, 1, 1], device="cuda")
truth = torch.tensor([0, 0, 1, 1], device="cuda")
metric.update(guess, truth)
assert metric.table.tolist() == [[1, 1], [0, 2]]
print("ok")
