"""A calibration check calls torch.histogram on CUDA data, and that op has no CUDA kernel.

source: https://github.com/sbi-dev/sbi/issues/1595
raises: NotImplementedError
message: Could not run 'aten::histogram
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def rank_histogram(draws, truth, bins):
    ranks = (draws < truth[:, None]).float().mean(dim=1)
    if FIXED:
        ranks = ranks.cpu()
    counts, _ = torch.histogram(ranks, bins=bins, range=(0.0, 1.0))  # FAILS
    return counts


draws = torch.arange(4.0, device="cuda").repeat(3, 1)
truth = torch.tensor([0.5, 2.5, 9.0], device="cuda")
assert rank_histogram(draws, truth, bins=2).tolist() == [1.0, 2.0]
print("ok")
