"""How messages spell ops and dtypes."""

import functools
import warnings

import torch


def short_name(op: str) -> str:
    return op.removeprefix("aten::").partition(".")[0]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def cxx_name(dtype: torch.dtype) -> str:
    """As in PyTorch's own messages: Float, Long."""
    with warnings.catch_warnings(action="ignore"), torch._C.DisableTorchFunction():
        return torch.empty(0, dtype=dtype, device="cpu").type()[len("torch.") : -len("Tensor")]
