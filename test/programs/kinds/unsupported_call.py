"""In half precision, cuFFT takes only powers of two."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

signal = torch.ones(6, dtype=torch.float32 if FIXED else torch.half, device="cuda")
print(torch.fft.rfft(signal).shape)
