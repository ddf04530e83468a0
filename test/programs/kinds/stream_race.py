"""A side stream starts before its input is ready."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

side = torch.cuda.Stream()
scores = torch.rand(4, device="cuda")
if FIXED:
    side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    best = scores.max()
