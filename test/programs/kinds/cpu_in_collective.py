"""A CPU tensor in an NCCL-only group."""

import sys

import torch
import torch.distributed as dist

FIXED = sys.argv[1:] == ["fixed"]

dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
correct = torch.tensor([3])
dist.all_reduce(correct.cuda() if FIXED else correct)
dist.destroy_process_group()
