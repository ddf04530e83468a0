"""A cutoff is wrapped as a one-element CPU vector, which CUDA does not treat as a scalar.

source: https://github.com/pyannote/pyannote-audio/pull/961
raises: RuntimeError
message: Expected all tensors to be on the same device
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def active_share(scores, cutoff):
    if FIXED:
        limit = torch.tensor(cutoff)
    else:
        limit = torch.tensor([cutoff])  # BORN
    active = scores > limit  # FAILS
    return active.float().mean(dim=1)


scores = torch.tensor([[0.1, 0.7, 0.9, 0.2], [0.6, 0.8, 0.9, 0.3]], device="cuda")
assert active_share(scores, 0.5).tolist() == [0.5, 0.75]
print("ok")
