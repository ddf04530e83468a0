"""A GPU's sensors are beyond the simulator."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

reading = torch.cuda.memory_allocated() if FIXED else torch.cuda.temperature()
torch.full((2,), reading, device="cuda")
