"""The registrations that are made from Python: fakes, vmap rules and compare's stand-in."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from . import fakes
from .compare_aten import compare_with_aten
from .library import BINARY, UNARY_NAMES, ops

_registrations = torch.library.Library("devcheck", "FRAGMENT")


def _register_fakes() -> None:
    names = ("shape_as_tensor", "is_type", "expect_device", "expect_same_device", "compare")
    kernels = {name: getattr(fakes, name) for name in names}
    for name in UNARY_NAMES:
        kernels.update(fakes.unary(name))
    for name, fake in kernels.items():
        torch.library.register_fake(f"devcheck::{name}", fake, lib=_registrations)


def _register_guard(guard: torch._ops.OpOverload) -> None:
    # Compile and export delete a call that returns nothing unless it is marked.
    torch.fx.node.has_side_effect(guard)

    def batched(info: Any, in_dims: Any, *args: Any) -> tuple[None, None]:
        return guard(*args), None

    torch.library.register_vmap(guard, batched, lib=_registrations)


def _batched_shape(info: Any, in_dims: tuple[int], x: torch.Tensor) -> tuple[torch.Tensor, None]:
    shape, (batch_dim,) = ops.shape_as_tensor(x), in_dims
    return torch.cat([shape[:batch_dim], shape[batch_dim + 1 :]]), None


def _compare_without_kernel() -> Callable[..., tuple[torch.Tensor, ...]]:
    noted = False

    def compare(actual: torch.Tensor, *args: Any) -> tuple[torch.Tensor, ...]:
        nonlocal noted
        result = compare_with_aten(actual, *args)
        if not noted:
            noted = True
            warnings.warn(
                "torch_devcheck was built without its CUDA kernel, so `compare` runs on ATen ops: "
                "the same results, with more time and memory. `devcheck doctor` says why.",
                stacklevel=2,
            )
        return result

    return compare


_register_fakes()
_register_guard(ops.expect_device.default)
_register_guard(ops.expect_same_device.default)
torch.library.register_vmap(ops.shape_as_tensor.default, _batched_shape, lib=_registrations)
if not BINARY.architectures:
    _registrations.impl("compare", _compare_without_kernel(), "CUDA")
