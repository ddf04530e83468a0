"""ctypes reads through a device pointer."""

import ctypes
import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

x = torch.ones(2, device="cuda")
x = x.cpu() if FIXED else x
ctypes.string_at(x.data_ptr(), 8)
