"""Allocates and frees as a plan does."""

import functools
from typing import Any

import torch

from .... import native
from ....memory import ballast
from .plan import LibraryCall, Plan, Sizes

aten = torch.ops.aten
_BLAS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.mv, aten.addmv}
# By block: what keeps its memory. That is ballast, or the storages of the program's own tensors.
Held = dict[str, Any]


def most_allocated(plan: Plan, sizes: Sizes) -> int:
    """On any one device, without the inputs."""
    live: dict[str, tuple[int, int]] = {}
    totals: dict[int, int] = {}
    most = 0
    for step in plan.steps:
        for block in step.allocated:
            live[block.name] = block.device, sizes.of(block.bytes)
            totals[block.device] = totals.get(block.device, 0) + sizes.of(block.bytes)
            most = max(most, totals[block.device])
        for device, size in (live.pop(name) for name in step.freed if name in live):
            totals[device] -= size
    return most


def _use_blas(device: int) -> None:
    """cuBLAS takes its workspace in a product that is counted."""
    ones = functools.partial(torch.ones, 1, 1, dtype=torch.float32, device=f"cuda:{device}")
    operand, result = native.run_uncounted(lambda: (ones(), ones()))
    torch.mm(operand, operand, out=result)


def _count(results: list[torch.Tensor]) -> list[torch.UntypedStorage]:
    __tracebackhide__ = True
    for result in results:
        native.count_result(result)
    return [result.untyped_storage() for result in results if result.layout == torch.strided]


def follow(
    plan: Plan, sizes: Sizes, held: Held, results: dict[str, list[torch.Tensor]], category: str
) -> None:
    """`held` goes from the inputs to the outputs. `results` take the place of their blocks."""
    __tracebackhide__ = True
    use_blas_once = functools.cache(_use_blas)
    for step in plan.steps:
        for block in step.allocated:
            if block.name in results:
                held[block.name] = _count(results.pop(block.name))
            else:
                size = sizes.of(block.bytes)
                held[block.name] = ballast.take(size, block.device, step.site, category)
        call = step.work
        if isinstance(call, LibraryCall) and call.op.overloadpacket in _BLAS:
            use_blas_once(call.device)
        for name in step.freed:
            held.pop(name, None)
    for name, tensors in results.items():  # these lie in the block of an input
        held.pop(name, None)
        held[name] = _count(tensors)
