"""The host refills a reused pinned buffer while the previous step's upload is still reading it.

source: https://github.com/vllm-project/vllm/pull/25279
raises: nothing
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

staging = torch.empty(4, pin_memory=True)
uploaded = torch.cuda.Event()
steps = []
for temperature in (1.0, 2.0, 3.0):
    if FIXED:
        uploaded.synchronize()
    staging.fill_(temperature)  # FAILS
    torch.cuda._sleep(100_000_000)  # stands for a long kernel
    steps.append(staging.to("cuda", non_blocking=True))  # OTHER
    uploaded.record()
assert [step[0].item() for step in steps] == [1.0, 2.0, 3.0]
print("ok")
