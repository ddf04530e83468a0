"""A module keeps a tensor as a plain attribute, so Module.to() leaves it behind.

source: https://github.com/meta-pytorch/botorch/pull/1035
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Rescale(torch.nn.Module):
    def __init__(self, spans):
        super().__init__()
        spans = torch.tensor(spans)  # BORN
        if FIXED:
            self.register_buffer("spans", spans)
        else:
            self.spans = spans

    def forward(self, x):
        return x / self.spans  # FAILS


model = torch.nn.Sequential(Rescale([2.0, 4.0]), torch.nn.ReLU()).to("cuda")
out = model(torch.tensor([[1.0, 8.0], [-2.0, 1.0]], device="cuda"))
assert out.tolist() == [[0.5, 2.0], [0.0, 0.25]]
print("ok")
