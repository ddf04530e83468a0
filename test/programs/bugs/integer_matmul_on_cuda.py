"""Two-step paths are counted with an integer matrix product, which only the CPU implements.

source: https://github.com/helmholtz-analytics/heat/issues/657
raises: NotImplementedError
message: "addmm_cuda" not implemented for
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def two_step_paths(links):
    if FIXED:
        return (links.double() @ links.double()).to(links.dtype)
    return links @ links  # FAILS


links = torch.tensor([[0, 1, 1], [0, 0, 1], [1, 0, 0]], dtype=torch.int32)
paths = two_step_paths(links.to("cuda"))
assert paths.tolist() == [[1, 0, 1], [1, 0, 0], [0, 1, 1]]
print("ok")
