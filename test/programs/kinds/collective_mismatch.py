"""Only the first rank logs, and logging reduces the loss."""

import sys

import torch
import torch.distributed as dist

FIXED = sys.argv[1:] == ["fixed"]

dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
loss, gradient = torch.ones((), device="cuda"), torch.ones(8, device="cuda")
if FIXED or dist.get_rank() == 0:
    dist.all_reduce(loss)
dist.all_reduce(gradient)
dist.destroy_process_group()
