"""A rank selects a device that its node lacks."""

import sys

import torch
import torch.distributed as dist

FIXED = sys.argv[1:] == ["fixed"]

dist.init_process_group("gloo")
torch.cuda.set_device(dist.get_rank() + (0 if FIXED else 1))
torch.ones(2, device="cuda")
dist.destroy_process_group()
