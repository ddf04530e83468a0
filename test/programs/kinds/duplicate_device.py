"""Every rank uses the first GPU."""

import sys

import torch
import torch.distributed as dist

FIXED = sys.argv[1:] == ["fixed"]

dist.init_process_group("nccl")
if FIXED:
    torch.cuda.set_device(dist.get_rank())
dist.all_reduce(torch.ones(2, device="cuda"))
dist.destroy_process_group()
