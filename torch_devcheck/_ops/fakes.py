"""Fake kernels: each refuses what its real kernel refuses, and returns the same metadata."""

from collections.abc import Callable, Sequence

import torch
from torch._subclasses.fake_tensor import FakeTensor

from .. import _checks


def shape_as_tensor(x: torch.Tensor) -> torch.Tensor:
    if not isinstance(x, FakeTensor):  # a plain meta tensor: the CPU result needs real values
        return torch.tensor(x.shape, dtype=torch.int64, device="cpu")
    # Not torch.tensor(x.shape), which would freeze the sizes under export.
    return torch.empty(x.dim(), dtype=torch.int64, device="cpu")


def is_type(x: torch.Tensor, device: torch.device, dtype: torch.dtype | None = None) -> bool:
    return _checks.matches(x.device, device) and (dtype is None or x.dtype == dtype)


def expect_device(x: torch.Tensor, device: torch.device, label: str = "") -> None:
    _checks.check_tensor("devcheck::expect_device", label or "x", x)
    _checks.check_device("devcheck::expect_device", label or "x", x, torch.device(device))


def expect_same_device(tensors: Sequence[torch.Tensor], label: str = "") -> None:
    named = {f"{label or 'tensors'}[{i}]": tensor for i, tensor in enumerate(tensors)}
    for name, tensor in named.items():
        _checks.check_tensor("devcheck::expect_same_device", name, tensor)
    _checks.check_same_device("devcheck::expect_same_device", named)


def compare(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float, equal_nan: bool = False
) -> tuple[torch.Tensor, ...]:
    _checks.check_comparable(actual, expected, rtol, atol)
    dtypes = (torch.int64, torch.float64, torch.int64, torch.float64, torch.int64)
    return tuple(actual.new_empty((), dtype=dtype) for dtype in dtypes)


def unary(name: str) -> dict[str, Callable[..., torch.Tensor | None]]:
    """The fakes of one unary op, by overload."""
    function, method = getattr(torch, name), getattr(torch.Tensor, f"{name}_")

    def functional(x: torch.Tensor) -> torch.Tensor:
        return function(x)

    def in_place(x: torch.Tensor) -> None:
        method(x)

    def with_out(x: torch.Tensor, *, out: torch.Tensor) -> None:
        _checks.check_out(f"devcheck::{name}.out", "out", out, "x", x.device)
        function(x, out=out)

    return {name: functional, f"{name}_": in_place, f"{name}.out": with_out}
