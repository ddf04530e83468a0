"""A tensor made on a copy stream is dropped without record_stream, so the next upload reuses memory still being read.

source: https://github.com/sgl-project/sglang/issues/37963
raises: nothing
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]
copier = torch.cuda.Stream()


def fetch(parked):
    with torch.cuda.stream(copier):
        layer = parked.to("cuda", non_blocking=True)  # FAILS
    torch.cuda.current_stream().wait_stream(copier)
    if FIXED:
        layer.record_stream(torch.cuda.current_stream())
    return layer


layers = [torch.full((4,), value).pin_memory() for value in (1.0, 10.0, 100.0, 1000.0)]
total = torch.zeros(4, device="cuda")
for parked in layers:
    layer = fetch(parked)
    torch.cuda._sleep(100_000_000)  # stands for a long kernel
    total += layer  # OTHER
    del layer
assert total.tolist() == [1111.0] * 4
print("ok")
