"""Validation sums its losses with gradients on, so every batch's graph stays on the GPU."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

capacity = torch.cuda.get_device_properties(0).total_memory
torch.cuda.set_per_process_memory_fraction(64 * 2**20 / capacity)
gain = torch.nn.Parameter(torch.ones((), device="cuda"))
batch = torch.zeros(2**20, device="cuda")
total = 0.0
with torch.set_grad_enabled(not FIXED):
    for _ in range(32):
        total = total + (batch * gain).exp().mean()
