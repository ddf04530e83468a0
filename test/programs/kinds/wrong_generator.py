"""A CPU generator fills a CUDA tensor."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

generator = torch.Generator("cuda" if FIXED else "cpu")
torch.randn(2, generator=generator, device="cuda")
