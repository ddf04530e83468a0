"""cuSPARSE takes compressed rows. Converting anything else to them makes the host wait."""

from typing import Any

import torch
from torch import Tensor

from .. import native
from .refining import refining


def _has_entries(*operands: Tensor) -> bool:
    return all(each.layout == torch.strided or each._nnz() for each in operands)


def _add(op: Any, x: Tensor, other: Any, **options: Any) -> Tensor:
    if x.layout == getattr(other, "layout", None) == torch.sparse_csc:  # the CPU adds only by rows
        return op(x.mT, other.mT, **options).mT
    return op(x, other, **options)


def _product(op: Any, *args: Tensor, **options: Any) -> Tensor:
    left, right = args[-2:]
    is_transposed = left.layout == torch.strided and right.layout == torch.sparse_csr
    is_by_columns = left.layout != torch.strided and torch.sparse_csc in (left.layout, right.layout)
    if (is_transposed or is_by_columns) and _has_entries(left, right):
        native.host_waits(op.name())
    return op(*args, **options)


def _through_coordinates(op: Any, *args: Any, **options: Any) -> Tensor:
    native.host_waits(op.name())
    return op(*args, **options)


COMPRESSED_KERNELS = {
    **refining(_add, "add.Tensor"),
    **refining(_product, "mm mm.out addmm addmm.out addmv.out"),
    **refining(_through_coordinates, "mul.Tensor mul.out"),
}
