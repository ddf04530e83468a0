"""Where cuSOLVER has options that LAPACK lacks, or the reverse."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from ..errors import reporter
from ..errors.unsupported_calls import refuse
from .refining import into, refining


def _svd(
    op: Any,
    a: Tensor,
    full: bool = False,
    has_vectors: bool = True,
    driver: str | None = None,
    **outs: Tensor,
) -> Any:
    if driver not in (None, "gesvd", "gesvdj", "gesvda"):
        refuse(
            op.name(),
            f"torch.linalg.svd: unknown svd driver {driver}",
            "use gesvd, gesvdj or gesvda",
        )
    was_empty = bool(outs) and outs["Vh"].numel() == 0
    u, singular, vh = op(a, full, has_vectors, **outs)
    if was_empty:
        vh.set_(vh.contiguous())
    return u, singular, vh if outs else vh.contiguous()


def _eliminate(a: Tensor) -> tuple[Tensor, Tensor]:
    """L and U in one matrix, without pivoting, and the number of the first zero pivot."""
    lu = a.mT.clone(memory_format=torch.contiguous_format).mT
    info = a.new_zeros(a.shape[:-2], dtype=torch.int32)
    for step in range(min(a.shape[-2:])):
        pivot, rest = lu[..., step, step], slice(step + 1, None)
        info = torch.where((pivot == 0) & (info == 0), step + 1, info)
        lu[..., rest, step] /= torch.where(pivot == 0, 1, pivot)[..., None]
        lu[..., rest, rest] -= lu[..., rest, step, None] * lu[..., None, step, rest]
    return lu, info


def _lu_factor(
    op: Any, a: Tensor, pivot: bool = True, check_errors: bool = False, **outs: Tensor
) -> Any:
    if pivot or a.dim() < 2:
        return op(a, check_errors=check_errors, **outs)
    lu, info = _eliminate(a)
    if check_errors:
        torch._linalg_check_errors(info, "torch.linalg.lu_factor_ex", is_matrix=a.dim() == 2)
    in_order = torch.arange(1, min(a.shape[-2:]) + 1, dtype=torch.int32, device=a.device)
    return into(outs, (lu, in_order.repeat(*a.shape[:-2], 1), info))


def _lu(op: Any, a: Tensor, pivot: bool = True, **outs: Tensor) -> Any:
    if pivot or a.dim() < 2:
        return op(a, **outs)
    factors, pivots, _ = torch.linalg.lu_factor_ex(a, pivot=False)
    return into(outs, tuple(torch.lu_unpack(factors, pivots, unpack_pivots=False)))


def _warn_of_rank(op: str) -> None:
    active = reporter.current()
    finding = active.here(
        "unsupported-call",
        "lstsq assumes full rank on CUDA, so for this matrix its solution is not finite",
        op,
        "use torch.linalg.pinv(A) @ B, or solve on the CPU",
    )
    active.ledger.add(dataclasses.replace(finding, severity="warning"))


def _lstsq(
    op: Any,
    a: Tensor,
    b: Tensor,
    rcond: float | None = None,
    driver: str | None = None,
    **outs: Tensor,
) -> Any:
    __tracebackhide__ = True
    if driver is not None and driver.lower() != "gels":
        words = "torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA"
        refuse(
            op.name(), words, "leave driver= out if the matrix has full rank, or solve on the CPU"
        )
    try:
        return op(a, b, rcond, driver="gels", **outs)
    except torch.linalg.LinAlgError:  # LAPACK looks for the zero that CUDA divides by
        _warn_of_rank(op.name())
    tall = a if a.size(-2) >= a.size(-1) else a.mH
    diagonal = torch.geqrf(tall).a.diagonal(dim1=-2, dim2=-1)
    is_singular = (diagonal.abs() <= torch.finfo(a.dtype).tiny).any(-1)
    solvable = torch.eye(*a.shape[-2:], dtype=a.dtype, device=a.device)
    solution, *rest = op(
        solvable.where(is_singular[..., None, None], a), b, rcond, driver="gels", **outs
    )
    columns = [1] * (1 if solution.dim() == a.dim() - 1 else 2)
    return solution.masked_fill_(is_singular.view(*is_singular.shape, *columns), torch.nan), *rest


KERNELS = {
    **refining(_svd, "_linalg_svd _linalg_svd.U"),
    **refining(_lu_factor, "linalg_lu_factor_ex linalg_lu_factor_ex.out"),
    **refining(_lu, "linalg_lu linalg_lu.out"),
    **refining(_lstsq, "linalg_lstsq.out"),
}
