"""The third of two devices."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

torch.ones(2, device="cuda:1" if FIXED else "cuda:2")
