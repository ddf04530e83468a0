"""The per-sample coin toss is drawn on the CPU and used to choose between CUDA images.

source: https://github.com/kornia/kornia/issues/4151
raises: RuntimeError
message: Expected all tensors to be on the same device
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class MaybeMirror(torch.nn.Module):
    def __init__(self, chance):
        super().__init__()
        self.chance = chance

    def forward(self, images):
        chosen = torch.rand(len(images), 1, 1) < self.chance  # BORN
        if FIXED:
            chosen = chosen.to(images.device)
        return torch.where(chosen, images.flip(-1), images)  # FAILS


images = torch.arange(8.0, device="cuda").view(2, 2, 2)
out = MaybeMirror(chance=1.0)(images)
assert out.flatten().tolist() == [1.0, 0.0, 3.0, 2.0, 5.0, 4.0, 7.0, 6.0]
print("ok")
