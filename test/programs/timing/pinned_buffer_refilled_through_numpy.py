"""A pinned buffer is rewritten through its NumPy view, with no torch call, while its upload is in flight.

source: https://github.com/vllm-project/vllm/pull/47644
raises: nothing
confidence: medium
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Lengths:
    def __init__(self, size):
        self.host = torch.zeros(size, dtype=torch.int64, pin_memory=True)
        self.array = self.host.numpy()
        self.device = torch.zeros(size, dtype=torch.int64, device="cuda")
        self.sent = torch.cuda.Event()

    def send(self, values):
        if FIXED:
            self.sent.synchronize()
        self.array[:] = values  # seen by a checksum, which knows no line
        self.device.copy_(self.host, non_blocking=True)  # OTHER
        self.sent.record()
        return self.device


lengths, totals = Lengths(2), []
for values in ([1, 2], [3, 4], [5, 6]):
    torch.cuda._sleep(100_000_000)  # stands for a long kernel
    totals.append(lengths.send(values).sum())
assert torch.stack(totals).tolist() == [3, 7, 11]
print("ok")
