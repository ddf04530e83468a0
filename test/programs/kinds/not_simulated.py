"""CUDA graphs are beyond the simulator."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

stream = torch.cuda.Stream() if FIXED else torch.cuda.CUDAGraph()
torch.ones(2, device="cuda").record_stream(stream)
