"""Lowering ``torch.ops.devcheck`` to ATen ops."""

from collections.abc import Callable
from typing import Any

import torch

from . import fakes
from .compare_aten import compare_with_aten
from .library import UNARY_NAMES, ops


def _shape_as_tensor(x: torch.Tensor) -> torch.Tensor:
    # One tensor per size, because a list passed to torch.tensor would freeze them.
    sizes = [torch.full((1,), size, dtype=torch.int64, device="cpu") for size in x.shape]
    return torch.cat(sizes) if sizes else torch.empty(0, dtype=torch.int64, device="cpu")


def decompositions() -> dict[torch._ops.OpOverload, Callable[..., Any]]:
    """A table for ``ExportedProgram.run_decompositions`` that removes every devcheck op.

    The guards are checked once more against the example inputs, then dropped.
    """
    table: dict[torch._ops.OpOverload, Callable[..., Any]] = {
        ops.shape_as_tensor.default: _shape_as_tensor,
        ops.is_type.default: fakes.is_type,
        ops.expect_device.default: fakes.expect_device,
        ops.expect_same_device.default: fakes.expect_same_device,
        ops.compare.default: compare_with_aten,
    }
    # The mutating forms need no entry: functionalization lowers them to ATen's.
    table.update({getattr(ops, name).default: getattr(torch, name) for name in UNARY_NAMES})
    return table
