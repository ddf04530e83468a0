"""Every difference between the supported torch releases that the package must allow for.

Each is probed rather than inferred from a number, so that nightlies and source builds work.
"""

from collections.abc import Iterable
from typing import Any

import torch

OLDEST_TESTED, NEWEST_TESTED = (2, 11), (2, 16)


def is_newer_than_tested() -> bool:
    return tuple(map(int, torch.__version__.split(".")[:2])) > NEWEST_TESTED


def known_dtypes(names: Iterable[str]) -> list[torch.dtype]:
    return [getattr(torch, name) for name in names if hasattr(torch, name)]


def unwrap_dtensors(actual: Any, expected: Any) -> tuple[Any, Any]:
    """The first step of ``torch.testing.assert_close``, where it has that step."""
    unwrap = getattr(torch.testing._comparison, "_unwrap_dtensor_for_comparison", None)
    return unwrap(actual, expected) if unwrap else (actual, expected)


def backward_methods() -> set[str]:
    """The methods through which the engine calls an ``autograd.Function``'s backward."""
    return {"apply", "apply_boxed"} & vars(torch.autograd.function.BackwardCFunction).keys()


def graph_classes() -> list[type]:
    """The classes that capture CUDA graphs."""
    generic = getattr(torch.accelerator, "Graph", None)
    return [torch.cuda.CUDAGraph, generic] if generic else [torch.cuda.CUDAGraph]


def nccl_is_a_plugin() -> bool:
    """From 2.14. Earlier releases construct ``ProcessGroupNCCL`` by name."""
    return hasattr(torch.distributed.Backend, "_ensure_backend_registered")
