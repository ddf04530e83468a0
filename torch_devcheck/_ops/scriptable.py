"""What ``torch.jit.script`` compiles in the place of each Python function."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])


def scripted_as(substitute: Callable[..., Any]) -> Callable[[F], F]:
    def declare(function: F) -> F:
        vars(function)["__prepare_scriptable__"] = lambda: substitute
        return function

    return declare


def warn_of_lost_checks(what: str) -> None:
    warnings.warn(f"{what}: TorchScript leaves out checked_outputs; use check_out.", stacklevel=3)


def left_out(function: F) -> F:
    """For the calls that `checked_outputs` puts in a traced graph."""

    def prepare() -> Callable[..., None]:
        warn_of_lost_checks("a traced graph")
        return _nothing

    vars(function)["__prepare_scriptable__"] = prepare
    return function


def _nothing(a: Any, b: Any, c: Any, d: Any, e: Any = None) -> None:
    pass


def _as_device(device: Any) -> torch.device:
    if isinstance(device, torch.device):
        return device
    if isinstance(device, str):
        return torch.device(device)
    if isinstance(device, torch.Tensor):
        return device.device
    if isinstance(device, int):
        return torch.device("cuda", device)
    raise TypeError("expected a device: a string, a CUDA index, a torch.device or a tensor.")


def shape_as_tensor(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.devcheck.shape_as_tensor(x)


def is_type(x: Any, device: Any, dtype: torch.dtype | None = None) -> bool:
    if isinstance(x, torch.Tensor):
        return torch.ops.devcheck.is_type(x, _as_device(device), dtype)
    return False


def expect_device(x: Any, device: Any, label: str = "") -> None:
    torch.ops.devcheck._expect_device_within(x, _as_device(device), label)


def expect_same_device(tensors: Any, label: str = "") -> None:
    torch.ops.devcheck._expect_same_device_within(tensors, label)


def check_out(
    out: Any,
    a: Any = None,
    b: Any = None,
    c: Any = None,
    d: Any = None,
    e: Any = None,
    f: Any = None,
    g: Any = None,
    h: Any = None,
) -> None:
    """TorchScript has no ``*inputs``. More than these go in a list."""
    torch.ops.devcheck._check_out_within(out, (a, b, c, d, e, f, g, h))


def unary(op: Any, in_place_op: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """For ``f`` and ``f_``, from their overload packets."""

    def function(x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        if out is None:
            return op(x)
        op(x, out=out)
        return out

    def in_place(x: torch.Tensor) -> torch.Tensor:
        in_place_op(x)
        return x

    return function, in_place
