"""A CPU schedule is indexed with CUDA step numbers and only moved afterwards.

source: https://github.com/modelscope/modelscope/issues/220
raises: RuntimeError
message: indices should be either on cpu or on the same device as the indexed tensor
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Schedule:
    def __init__(self, steps):
        self.kept = torch.full((steps,), 0.5).cumprod(0)  # BORN

    def fade(self, x, step):
        if FIXED:
            step = step.cpu()
        factor = self.kept[step].to(x.device)  # FAILS
        return x * factor[:, None]


x = torch.full((2, 2), 8.0, device="cuda")
out = Schedule(5).fade(x, torch.tensor([0, 2], device="cuda"))
assert out.tolist() == [[4.0, 4.0], [1.0, 1.0]]
print("ok")
