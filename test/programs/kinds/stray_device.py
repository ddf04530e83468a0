"""Every rank restores rank 0's checkpoint onto rank 0's GPU."""

import io
import sys

import torch
import torch.distributed as dist

FIXED = sys.argv[1:] == ["fixed"]

dist.init_process_group("nccl")
device = torch.device("cuda", dist.get_rank())
torch.cuda.set_device(device)
saved = [io.BytesIO()]
torch.save(torch.ones(2, device=device), saved[0])
dist.broadcast_object_list(saved)
saved[0].seek(0)
weights = torch.load(saved[0], map_location=device) if FIXED else None
if weights is None:
    weights = torch.load(saved[0])
dist.destroy_process_group()
