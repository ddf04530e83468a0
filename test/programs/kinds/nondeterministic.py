"""Adaptive pooling's backward pass adds atomically on CUDA."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

torch.use_deterministic_algorithms(True)
pool = torch.nn.AvgPool2d(2) if FIXED else torch.nn.AdaptiveAvgPool2d(2)
pool(torch.ones(1, 4, 4, device="cuda", requires_grad=True)).sum().backward()
