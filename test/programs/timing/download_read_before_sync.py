"""A result is copied to the host with non_blocking=True and read before anything waits for the copy.

source: https://github.com/PTB-MR/mrpro/issues/984
raises: nothing
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def to_host(record):
    return {key: t.to("cpu", non_blocking=not FIXED) for key, t in record.items()}  # OTHER


record = {"image": torch.arange(6.0, device="cuda") * 2}
torch.cuda._sleep(100_000_000)  # stands for a long kernel
record = to_host(record)
brightness = record["image"].sum()  # FAILS
assert brightness.item() == 30.0
print("ok")
