"""Gives the clock a plan's kernels, while the graph that computes the values takes no time."""

import collections
import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.fx import Graph
from torch.utils._pytree import tree_map

from ....timing import kernels
from . import opaque
from .plan import FusedKernel, LibraryCall, OpaqueCall, Operand, Plan, Sizes, Step


class Timeline:
    """A plan's work for one set of sizes."""

    def __init__(self, plan: Plan, sizes: Sizes) -> None:
        self._sizes = sizes
        self._calls: list[tuple[Any, tuple[Any, ...]]] = []
        # How many calls precede each opaque call, by its name.
        self.positions: dict[str, list[int]] = collections.defaultdict(list)
        for step in plan.steps:
            self._add(step)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Operand):
            layout = map(self._sizes.of_all, (value.sizes, value.strides))
            return torch.empty_strided(*layout, dtype=value.dtype, device="meta")
        return self._sizes.of(value) if isinstance(value, sympy.Expr) else value

    def _add(self, step: Step) -> None:
        work = step.work
        if isinstance(work, OpaqueCall):
            self.positions[work.name].append(len(self._calls))
        elif isinstance(work, FusedKernel):
            moved = sum(self._sizes.of_all((work.bytes_read, work.bytes_written)))
            facts = (
                work.name,
                work.device,
                moved,
                work.is_reduction,
                step.site,
                self._sizes.of(work.instructions),
            )
            self._calls.append((kernels.fused_kernel, facts))
        elif isinstance(work, LibraryCall):
            given = tree_map(self._argument, (work.args, work.kwargs, list(work.results)))
            self._calls.append((kernels.library_call, (work.op, work.device, *given, step.site)))

    def launch(self, start: int, end: int | None) -> None:
        for function, arguments in self._calls[start:end]:
            function(*arguments)


class _Run:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.launched = timeline, 0
        self.ahead = {name: iter(each) for name, each in timeline.positions.items()}
        self.muting = contextlib.ExitStack()


_run: contextvars.ContextVar[_Run | None] = contextvars.ContextVar("run", default=None)


def _before_opaque_call(name: str) -> None:
    if run := _run.get():
        run.muting.close()
        position = max(run.launched, next(run.ahead.get(name, iter(())), 0))
        run.timeline.launch(run.launched, position)
        run.launched = position


def _after_opaque_call() -> None:
    if run := _run.get():
        run.muting.enter_context(kernels.muted())


def mark_opaque_calls(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.op == "call_function" and (name := opaque.name_of_node(node)):
            with graph.inserting_before(node):
                graph.call_function(_before_opaque_call, (name,))
            with graph.inserting_after(node):
                graph.call_function(_after_opaque_call)


@contextlib.contextmanager
def following(timeline: Timeline | None) -> Iterator[None]:
    """Around a graph that `mark_opaque_calls` has seen."""
    __tracebackhide__ = True
    run = _Run(timeline) if timeline else None
    token = _run.set(run)
    try:
        _after_opaque_call()
        yield
    finally:
        _run.reset(token)
        if run:
            run.muting.close()
    if run:
        run.timeline.launch(run.launched, None)
