"""torch.FloatTensor is given a device argument, which only works while that device is the CPU.

source: https://github.com/vwxyzjn/cleanrl/pull/302
raises: RuntimeError
message: legacy constructor expects device type: cpu but device type: cuda was passed
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class BoundedOutput(torch.nn.Module):
    def __init__(self, limits, device):
        super().__init__()
        if FIXED:
            reach = torch.tensor(limits, dtype=torch.float32, device=device)
        else:
            reach = torch.FloatTensor(limits, device=device)  # FAILS
        self.register_buffer("reach", reach)

    def forward(self, raw):
        return raw.clamp(-1, 1) * self.reach


head = BoundedOutput([2.0, 5.0], torch.device("cuda"))
assert head(torch.tensor([0.5, -3.0], device="cuda")).tolist() == [1.0, -5.0]
print("ok")
