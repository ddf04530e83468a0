"""A test compares a result on the automatically chosen device with a CPU literal.

source: https://github.com/cayleypy/cayleypy/issues/25
raises: RuntimeError
message: Expected all tensors to be on the same device
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def rotations(size):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    steps = torch.arange(size, device=device)
    return (steps[:, None] + steps[None, :]) % size


def test_rotations():
    expected = torch.tensor([[0, 1, 2], [1, 2, 0], [2, 0, 1]])  # BORN
    actual = rotations(3)
    if FIXED:
        actual = actual.cpu()
    assert torch.equal(actual, expected)  # FAILS
    return actual


assert test_rotations().sum().item() == 9
print("ok")
