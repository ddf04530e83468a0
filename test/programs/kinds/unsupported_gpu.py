"""An A100 has no float8 tensor cores."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

x, one = torch.ones(16, 16, device="cuda").to(torch.float8_e4m3fn), torch.ones((), device="cuda")
if FIXED and torch.cuda.get_device_capability() < (8, 9):
    print(x.half() @ x.half().t())
else:
    print(torch._scaled_mm(x, x.t(), one, one, out_dtype=torch.half))
