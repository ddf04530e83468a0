"""Under --shapes-only, a large tensor is saved."""

import io
import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

weights = torch.randn(100 if FIXED else 10**9, device="cuda")
torch.save(weights, io.BytesIO())
