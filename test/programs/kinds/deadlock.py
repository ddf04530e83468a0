"""Both ranks send before they receive, and the message is too large to buffer."""

import sys

import torch
import torch.distributed as dist

FIXED = sys.argv[1:] == ["fixed"]

dist.init_process_group("nccl")
torch.cuda.set_device(rank := dist.get_rank())
mine, theirs = torch.ones(2, 2**22, device="cuda")
if FIXED and rank == 1:
    dist.recv(theirs, 0)
    dist.send(mine, 0)
else:
    dist.send(mine, 1 - rank)
    dist.recv(theirs, 1 - rank)
dist.destroy_process_group()
