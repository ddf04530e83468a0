"""Only the CPU multiplies integer matrices."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

links = torch.ones(2, 2, dtype=torch.float32 if FIXED else torch.int32, device="cuda")
print(links @ links)
