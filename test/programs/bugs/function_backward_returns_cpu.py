"""A Function that computes in NumPy moves its output back to the GPU but not its gradient.

source: https://github.com/google-research/fast-soft-sort/issues/17
raises: RuntimeError
message: returned an invalid gradient at index 0
"""

import sys

import numpy as np
import torch

FIXED = sys.argv[1:] == ["fixed"]


class RunningSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(np.cumsum(x.detach().cpu().numpy())).to(x.device)

    @staticmethod
    def backward(ctx, upstream):
        tails = np.cumsum(upstream.cpu().numpy()[::-1])[::-1].copy()
        grad = torch.from_numpy(tails)  # BORN
        return grad.to(upstream.device) if FIXED else grad


x = torch.tensor([1.0, 2.0, 3.0], device="cuda", requires_grad=True)
loss = RunningSum.apply(x).sum()
loss.backward()  # FAILS
assert x.grad.tolist() == [3.0, 2.0, 1.0]
print("ok")
