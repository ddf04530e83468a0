"""histogram exists only on the CPU."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

torch.histogram(torch.ones(2, device="cuda").to("cpu" if FIXED else "cuda"), 2)
