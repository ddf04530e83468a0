"""The time of work that is not one op here: a fused kernel, a Triton kernel, a recurrent layer."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from _devcheck.blame.origin import Site
from _devcheck.support.names import cxx_name
from _devcheck.timing.work import Work

from .. import native
from ..errors import reporter
from . import costs

_library_calls: dict[str, native.Cost] = {}


def is_on() -> bool:
    return reporter.current().settings.reports_time


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For ops that only compute the values of such work."""
    was_muted = native.set_timing_muted(True)
    try:
        yield
    finally:
        native.set_timing_muted(was_muted)


def _launch(name: str, device: int, cost: native.Cost, site: Site | None) -> None:
    with native.AccessScope(name, torch.device("cuda", device)) as scope:
        scope.rerun_with(tuple)  # a replay has only its time to take
        native.take_time(scope, cost, site)


def in_scope(scope: native.AccessScope, name: str, work: Work) -> None:
    if is_on():
        native.take_time(scope, costs.of_kernel(name, work), None)


def fused_kernel(
    name: str,
    device: int,
    bytes_moved: int,
    is_reduction: bool,
    site: Site | None,
    instructions: int = 0,
) -> None:
    if is_on():
        work = Work(
            "fused reduction" if is_reduction else "fused pointwise", bytes_moved, instructions
        )
        _launch("fused kernel", device, costs.of_kernel(name, work), site)


def _describe(value: Any, device: int) -> Any:
    """As csrc/sim/python/timing_bindings.cpp does."""
    if isinstance(value, Tensor):
        layout = tuple(value.shape), value.stride()
        return *layout, cxx_name(value.dtype), value.itemsize, -1 if value.is_cpu else device, False
    if isinstance(value, list | tuple):
        return [_describe(member, device) for member in value]
    return value if isinstance(value, int | float) else None


def library_call(
    op: torch._ops.OpOverload,
    device: int,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    results: Sequence[Tensor],
    site: Site | None,
) -> None:
    """The tensors may be on the meta device."""
    if not is_on():
        return
    given = {each.name: each.default_value for each in op._schema.arguments}
    given |= dict(zip(given, args, strict=False)) | kwargs
    arguments = {name: _describe(value, device) for name, value in given.items()}
    outputs = _describe(results, device)
    if (key := repr([op, arguments, outputs, costs.has_tf32()])) not in _library_calls:
        _library_calls[key] = costs.of_call(op.name(), arguments, outputs)
    _launch("library call", device, _library_calls[key], site)
