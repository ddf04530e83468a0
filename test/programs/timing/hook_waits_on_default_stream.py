"""A gradient hook waits for the default stream, but backward produces the gradient on the stream that ran forward.

source: https://github.com/deepspeedai/DeepSpeed/pull/7898
raises: nothing
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]
compute, reducer = torch.cuda.Stream(), torch.cuda.Stream()
weight = torch.ones(4, device="cuda", requires_grad=True)
bucket = torch.zeros(4, device="cuda")
torch.cuda.synchronize()


def add_to_bucket(grad):
    reducer.wait_stream(torch.cuda.current_stream() if FIXED else torch.cuda.default_stream())
    with torch.cuda.stream(reducer):
        bucket.copy_(grad)  # FAILS
    grad.record_stream(reducer)


for scale in (3.0, 5.0):
    with torch.cuda.stream(compute):
        hidden = weight * 2
        hidden.register_hook(add_to_bucket)
        loss = (hidden * scale).sum()
        torch.cuda._sleep(100_000_000)  # stands for a long kernel
        loss.backward()  # OTHER
    torch.cuda.synchronize()
    assert bucket.tolist() == [scale] * 4
print("ok")
