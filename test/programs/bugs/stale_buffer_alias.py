"""Buffers are registered, but forward reads a list that still holds the tensors from before the move.

source: https://github.com/pytorch/pytorch/issues/29807
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Stages(torch.nn.Module):
    def __init__(self, depth, width):
        super().__init__()
        self.gains = []
        for level in range(depth):
            gain = torch.full((width,), level + 2.0)  # BORN
            self.register_buffer(f"gain{level}", gain)
            self.gains.append(gain)

    def forward(self, x):
        for gain in self.buffers() if FIXED else self.gains:
            x = x * gain  # FAILS
        return x


model = Stages(depth=2, width=3).cuda()
out = model(torch.arange(3.0, device="cuda"))
assert out.tolist() == [0.0, 6.0, 12.0]
print("ok")
