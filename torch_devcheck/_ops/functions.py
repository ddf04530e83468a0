"""Python functions over the metadata ops and ``compare``."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from .._checks import is_lazy
from .._device import DeviceLike, as_torch_device
from . import fakes
from .library import ops

_shape_as_tensor = ops.shape_as_tensor.default
_is_type = ops.is_type.default
_expect_device = ops.expect_device.default
_expect_same_device = ops.expect_same_device.default
_compare = ops.compare.default


def _refuses_our_ops(x: torch.Tensor) -> bool:
    # DTensor, jagged tensors, lazy parameters and their like refuse ops that they do not know.
    return type(x) is not torch.Tensor and (hasattr(x, "__tensor_flatten__") or is_lazy(x))


def shape_as_tensor(x: torch.Tensor) -> torch.Tensor:
    """The sizes of `x` as an int64 tensor that is always on the CPU. Never waits for the GPU."""
    if is_lazy(x):
        return fakes.shape_as_tensor(x)  # which raises as x.shape does
    return _shape_as_tensor(x)


def is_type(x: object, device: DeviceLike, dtype: torch.dtype | None = None) -> bool:
    """Whether `x` is a tensor on `device` and, if given, of `dtype`.

    A device with no index matches any index.
    """
    if not isinstance(x, torch.Tensor):
        return False
    # A compiled graph cannot return a bool from an op, nor can a trace.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or _refuses_our_ops(x):
        return fakes.is_type(x, as_torch_device(device), dtype)
    return _is_type(x, as_torch_device(device), dtype)


def expect_device(x: torch.Tensor, device: DeviceLike, label: str = "") -> None:
    """Raise RuntimeError unless `x` is on `device`; `label` names `x` in the message.

    A device with no index matches any index. The check stays in compiled and exported graphs.
    """
    if type(device) is not torch.device:
        device = as_torch_device(device)
    if _refuses_our_ops(x):
        fakes.expect_device(x, device, label)
    else:
        _expect_device(x, device, label)


def expect_same_device(tensors: Iterable[torch.Tensor], label: str = "") -> None:
    """Raise RuntimeError unless all `tensors`, 0-dim ones too, are on one device."""
    if isinstance(tensors, torch.Tensor):
        raise TypeError("expect_same_device takes one list: expect_same_device([a, b]).")
    tensors = list(tensors)
    for tensor in tensors:
        if tensor is None or _refuses_our_ops(tensor):
            return fakes.expect_same_device(tensors, label)
    _expect_same_device(tensors, label)


class Comparison(NamedTuple):
    """0-dim tensors on the inputs' device.

    The differences are the greatest among the mismatches, with their row-major indices.
    Without a mismatch they are 0 and the indices are -1.
    """

    mismatches: torch.Tensor
    max_abs_diff: torch.Tensor
    max_abs_index: torch.Tensor
    max_rel_diff: torch.Tensor
    max_rel_index: torch.Tensor


def compare(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float, equal_nan: bool = False
) -> Comparison:
    """Summarise ``~torch.isclose(...)`` in one pass, for one device, dtype and shape."""
    return Comparison(*_compare(actual, expected, rtol, atol, equal_nan))
