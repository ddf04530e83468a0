"""The dataset is already on the GPU, yet the loader is told to pin its batches.

source: https://github.com/unit8co/darts/issues/436
raises: RuntimeError
message: only dense CPU tensors can be pinned
"""

import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

FIXED = sys.argv[1:] == ["fixed"]


def make_loader(series, width):
    windows = series.unfold(0, width, 1)
    if not FIXED:
        windows = windows.to("cuda")  # BORN
    return DataLoader(TensorDataset(windows), batch_size=2, pin_memory=True)


total = torch.zeros((), device="cuda")
for (batch,) in make_loader(torch.arange(6.0), 3):  # FAILS
    total += batch.to("cuda", non_blocking=True).sum()
assert total.item() == 30.0
print("ok")
