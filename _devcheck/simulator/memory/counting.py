"""Work that stands in for a fused kernel, whose temporaries CUDA does not have."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch.utils._pytree import tree_leaves

from .. import native

T = TypeVar("T")


def counting_results_only(work: Callable[[], T]) -> T:
    __tracebackhide__ = True
    results = native.run_uncounted(work)
    for result in tree_leaves(results):
        if type(result) is torch.Tensor and result.is_cuda:
            native.count_result(result)
    return results
