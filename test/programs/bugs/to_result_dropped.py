"""Tensor.to() is called as if it worked in place, and its result is thrown away.

source: https://github.com/huggingface/accelerate/issues/2251
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def balance(counts):
    return 1.0 / torch.tensor(counts)  # BORN


def balanced_error(predicted, wanted, counts):
    weights = balance(counts)
    if FIXED:
        weights = weights.to(predicted.device)
    else:
        weights.to(predicted.device)
    errors = (predicted - wanted).abs()
    return (errors * weights).sum()  # FAILS


predicted = torch.tensor([3.0, 5.0, 9.0], device="cuda")
loss = balanced_error(predicted, torch.ones_like(predicted), [1, 2, 4])
assert loss.item() == 6.0
print("ok")
