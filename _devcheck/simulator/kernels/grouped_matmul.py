"""What torch._grouped_mm demands on CUDA, beyond what it demands on the CPU."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from _devcheck.blame.explainer import Operand
from _devcheck.support import torch_releases

from .. import native
from ..errors import reporter
from ..errors.device_asserts import CANNOT_BE_CAUGHT
from ..errors.misplacement import live_frames
from ..errors.unsupported_calls import refuse
from .refining import refining

_ALIGNMENT = 16  # in bytes
_MOST_GROUPS = 1023


def _check_addresses(op: str, name: str, matrix: Tensor) -> None:
    __tracebackhide__ = True
    if matrix.numel() and matrix.storage_offset() * matrix.itemsize % _ALIGNMENT:
        problem = f"`{name}` is a view that does not start at a multiple of 16 bytes"
        refuse(op, "expected data_ptr to be aligned to 16 bytes", "pass a clone of it", problem)
    is_stepping_badly = matrix.dim() == 3 and matrix.stride(0) * matrix.itemsize % _ALIGNMENT
    if is_stepping_badly and torch_releases.aligns_grouped_batches():
        words = (
            "batch stride must yield 16-byte-aligned per-batch pointers, got "
            f"stride(0)={matrix.stride(0)} with element size {matrix.itemsize} "
            f"(sizes={[*matrix.shape]}, strides={[*matrix.stride()]})"
        )
        problem = f"the matrices of `{name}` do not lie a multiple of 16 bytes apart"
        refuse(op, words, "pass a contiguous copy of it", problem)


def _has_grouped_kernel(a: Tensor, b: Tensor) -> bool:
    """Otherwise PyTorch downloads the offsets, and multiplies group by group."""
    major, _ = reporter.current().settings.profile.capability
    return major in (9, 10) and a.dtype == b.dtype == torch.bfloat16


def _find_bad_group(a: Tensor, b: Tensor, ends: list[int]) -> tuple[str, str, str] | None:
    """The assert of cuda/GroupMMCommon.cuh that fails, the problem, and a hint."""
    if a.dim() == 3:
        extent, aligned = b.size(1), "input" if b.stride(1) == 1 else "output"
    elif b.dim() == 3:
        extent, aligned = len(a), "" if a.stride(1) == 1 else "input"
    else:
        extent = min(a.size(1), len(b))
        aligned = "input" if a.stride(1) == 1 or b.stride(1) != 1 else ""
    multiple = _ALIGNMENT // a.itemsize
    for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end < start:
            return (
                "expected gemm dimension to be greater or equal 0",
                f"group {group} starts at {start} and ends at {end}",
                "pass each group's end, which is the cumulative sum of their sizes",
            )
        if aligned and (end - start) % multiple and group < len(ends) - 1:
            return (
                f"expected {aligned} tensor dynamic dimension byte size to be non-negative "
                "multiple of 16",
                f"group {group} has a size of {end - start} along a contiguous dimension",
                f"pad every group but the last to a multiple of {multiple}",
            )
        if end > extent:
            return (
                "expected offset to be less than tensor size",
                f"group {group} ends at {end}, in a dimension of size {extent}",
                "keep the offsets within the dimension that they divide",
            )
    return None


def _check_offsets(op: str, a: Tensor, b: Tensor, offsets: Tensor) -> None:
    __tracebackhide__ = True
    if native.is_made_up(offsets) or torch.cuda.is_current_stream_capturing():
        return  # these are not the values that the kernel would see
    if fault := _find_bad_group(a, b, offsets.tolist()):
        (words, problem, hint), active = fault, reporter.current()
        message = f"_grouped_mm fails a device-side assert: {problem}"
        finding = active.here("device-assert", message, op, f"{hint}; {CANNOT_BE_CAUGHT}")
        culprit = active.explainer.culprit_of(
            Operand("offs", offsets, "same", False), live_frames()
        )
        raise active.error(RuntimeError, words, dataclasses.replace(finding, culprit=culprit))


def _grouped_mm(
    op: Any, a: Tensor, b: Tensor, offs: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    __tracebackhide__ = True
    product = op(a, b, offs, *args, **kwargs)  # first, for the checks that both sides have
    if not native.uploads_are_constants():  # Inductor aligns a compiled graph's inputs
        _check_addresses(op.name(), "mat_a", a)
        _check_addresses(op.name(), "mat_b", b)
    if not _has_grouped_kernel(a, b):
        if offs is not None:
            native.host_waits(op.name())
        return product
    if (groups := len(a if offs is None else offs)) > _MOST_GROUPS:
        problem = f"it has {groups} groups, and this GPU's kernel takes {_MOST_GROUPS}"
        refuse(op.name(), "Can't process more than 1024 groups", "split the groups", problem)
    if offs is not None:
        _check_offsets(op.name(), a, b, offs)
    return product


KERNELS = refining(_grouped_mm, "_grouped_mm")
