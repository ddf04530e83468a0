"""A tensor is dropped while a side stream still reads it."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

side = torch.cuda.Stream()
batch = torch.ones(4, device="cuda")
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    total = batch.sum()
if FIXED:
    batch.record_stream(side)
del batch
noise = torch.rand(4, device="cuda")
