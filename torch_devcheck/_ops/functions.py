"""Python functions over the ops that return metadata, and over ``compare``."""

from typing import NamedTuple

import torch
from torch.fx import Proxy

from .._checks import is_lazy, refuses_our_ops
from .._device import DeviceLike, as_torch_device
from .._symbolic import record
from . import fakes, scriptable
from .library import ops
from .scriptable import scripted_as

_shape_as_tensor = ops.shape_as_tensor.default
_is_type = ops.is_type.default
_compare = ops.compare.default


@scripted_as(scriptable.shape_as_tensor)
def shape_as_tensor(x: torch.Tensor) -> torch.Tensor:
    """The sizes of `x` as an int64 tensor that is always on the CPU. Never waits for the GPU."""
    if type(x) is not torch.Tensor:
        if isinstance(x, Proxy):
            return record(x.tracer, shape_as_tensor, x)
        if is_lazy(x):
            return fakes.shape_as_tensor(x)  # which raises as x.shape does
    return _shape_as_tensor(x)


@scripted_as(scriptable.is_type)
def is_type(x: object, device: DeviceLike, dtype: torch.dtype | None = None) -> bool:
    """Whether `x` is a tensor on `device` and, if given, of `dtype`.

    A device with no index matches any index.
    """
    for each in (x, device, dtype):
        if isinstance(each, Proxy):
            return record(each.tracer, is_type, x, device, dtype)
    if not isinstance(x, torch.Tensor):
        return False
    if type(device) is not torch.device:
        device = as_torch_device(device)
    # A compiled graph cannot return a bool from an op, nor can a trace.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or refuses_our_ops(x):
        return fakes.is_type(x, device, dtype)
    return _is_type(x, device, dtype)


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


def _scripted_compare(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float, equal_nan: bool = False
) -> Comparison:
    a, b, c, d, e = torch.ops.devcheck.compare(actual, expected, rtol, atol, equal_nan)
    return Comparison(a, b, c, d, e)


@scripted_as(_scripted_compare)
def compare(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float, equal_nan: bool = False
) -> Comparison:
    """Summarise ``~torch.isclose(...)`` in one pass, for one device, dtype and shape."""
    for each in (actual, expected):
        if isinstance(each, Proxy):
            return record(each.tracer, compare, actual, expected, rtol, atol, equal_nan)
    return Comparison(*_compare(actual, expected, rtol, atol, equal_nan))
