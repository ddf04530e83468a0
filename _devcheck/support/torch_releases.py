"""Every difference between the supported torch releases that Python code must allow for.

Each is probed rather than inferred from a number, so that nightlies and source builds work. Only
CUDA's verdicts go by the number, since nothing can be asked for them without a GPU.
"""

import os
from typing import Any

import torch

OLDEST_TESTED, NEWEST_TESTED = (2, 11), (2, 16)


def _release() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))


def is_newer_than_tested() -> bool:
    return _release() > NEWEST_TESTED


def nearest_swept() -> int:
    """The minor number under which the rule tables list this release's verdicts."""
    return min(_release(), NEWEST_TESTED)[1]


def cudnn_rnn_autocast_dtype() -> torch.dtype:
    """Before 2.16 it is float16, whichever dtype was asked for."""
    return torch.get_autocast_dtype("cuda") if _release() >= (2, 16) else torch.float16


def keeps_blas_workspaces() -> bool:
    """From 2.16 each product takes its own and frees it, unless the program asks otherwise."""
    return _release() < (2, 16) or os.environ.get("TORCH_CUBLAS_WORKSPACE_CACHE") == "1"


def aligns_grouped_batches() -> bool:
    """From 2.14 a grouped product on CUDA checks the stride between its matrices."""
    return _release() >= (2, 14)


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
