"""The collate function moves batches to the GPU inside a forked loader process.

source: https://github.com/meta-pytorch/data/issues/966
raises: RuntimeError
message: Cannot re-initialize CUDA in forked subprocess
"""

import sys

import torch
from torch.utils.data import DataLoader

FIXED = sys.argv[1:] == ["fixed"]


def collate(rows):
    batch = torch.stack(rows)
    return batch if FIXED else batch.to("cuda")


def main():
    weights = torch.tensor([1.0, 10.0], device="cuda")
    rows = list(torch.arange(8.0).view(4, 2))
    loader = DataLoader(rows, 2, num_workers=1, collate_fn=collate, multiprocessing_context="fork")
    total = 0.0
    for batch in loader:  # FAILS
        total += (batch.to("cuda") * weights).sum().item()
    return total


assert main() == 172.0
print("ok")
