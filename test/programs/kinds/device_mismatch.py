"""A plain attribute stays behind when its module moves."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Rescale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        spans = torch.tensor([2.0, 4.0])
        if FIXED:
            self.register_buffer("spans", spans)
        else:
            self.spans = spans

    def forward(self, x):
        return x / self.spans


Rescale().cuda()(torch.ones(2, device="cuda"))
