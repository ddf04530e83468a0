"""Under --shapes-only, a large tensor's mean is read."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

weights = torch.randn(100 if FIXED else 10**9, device="cuda")
mean = weights.mean().item()
