"""elapsed_time() is asked of an end event that nothing has waited for.

source: https://github.com/pytorch/pytorch/issues/85796
raises: RuntimeError
message: device not ready (newer releases: Both events must be completed)
confidence: high
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

x = torch.ones(4, device="cuda")
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
start.record()
y = x * 2
torch.cuda._sleep(100_000_000)  # stands for a long kernel
end.record()  # OTHER
if FIXED:
    end.synchronize()
milliseconds = start.elapsed_time(end)  # FAILS
assert milliseconds >= 0 and y.tolist() == [2.0] * 4
print("ok")
