"""Runs a graph op by op for its values, and follows its plan for memory and time."""

import collections
import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from .... import native
from ....errors import reporter
from ....timing import kernels
from . import memory, timeline
from .plan import Plan, Sizes, Symbols

_CACHED_SIZES = 16


@dataclasses.dataclass(frozen=True)
class _Saved:
    """What a forward plan leaves for its backward plan."""

    held: memory.Held
    symbols: Symbols


# The two traces save different tensors. What the plan saves lives as long as one storage that the
# other trace saves, so that retain_graph and checkpoints free it when they would on a GPU.
_saved: weakref.WeakKeyDictionary[torch.UntypedStorage, _Saved] = weakref.WeakKeyDictionary()


def _is_on_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def _storages(values: Sequence[Any]) -> list[torch.UntypedStorage]:
    tensors = filter(_is_on_device, values)
    return [tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor)]


def _numbers(value: Any) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        return (*value.shape, *value.stride()) if value.layout == torch.strided else ()
    return (value,)


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    with kernels.muted(), torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class PlannedGraph:
    """`plans` may be filled later, and stays empty if Inductor fails."""

    def __init__(self, graph: GraphModule, role: str, plans: dict[str, Plan]) -> None:
        self._graph, self._role, self._plans = graph, role, plans
        inputs = graph.graph.find_nodes(op="placeholder")
        self._inputs = [node.name for node in inputs]
        self._symbols = {
            number.node.expr: (argument, position)
            for argument, node in enumerate(inputs)
            for position, number in enumerate(_numbers(node.meta.get("val")))
            if isinstance(number, torch.SymInt) and number.node.expr.is_Symbol
        }
        # Only this trace passes tokens that order side effects. They lead a forward graph's values.
        self._tokens, self._end_of_results = 0, None
        context = TracingContext.try_get()
        if role != "backward" and context and (facts := context.fw_metadata):
            self._tokens = len(facts.tokens)
            self._end_of_results = facts.num_forward if role == "forward" else None
        self._sized = functools.lru_cache(_CACHED_SIZES)(self._evaluate)

    def _evaluate(self, *symbols: Any) -> tuple[Sizes, int, timeline.Timeline | None]:
        plan = self._plans[self._role]
        sizes = Sizes(plan.hints | dict(symbols))
        work = timeline.Timeline(plan, sizes) if kernels.is_on() else None
        return sizes, memory.most_allocated(plan, sizes), work

    def _take_inputs(self, plan: Plan, arguments: list[Any]) -> _Saved:
        symbols = {
            symbol: number
            for symbol, (argument, position) in self._symbols.items()
            for number in _numbers(arguments[argument])[position : position + 1]
            if isinstance(number, int)  # a jagged dimension has no size
        }
        storages = [_storages([each]) for each in arguments]
        if self._role != "backward":
            return _Saved(dict(zip(plan.inputs, storages[self._tokens :], strict=False)), symbols)
        saved = next(filter(None, map(_saved.get, _storages(arguments))), None)
        if saved is None:  # as when a hook has moved what was saved
            return _Saved({"": storages}, symbols)
        tangents = {
            name: storage
            for name, storage in zip(self._inputs, storages, strict=True)
            if name.startswith("tangents")
        }
        return _Saved(saved.held | tangents, saved.symbols | symbols)

    def _results_by_block(self, plan: Plan, outputs: Sequence[Any]) -> dict[str, list[Any]]:
        blocks = (block for _, block in plan.outputs)
        results = collections.defaultdict(list)
        for output in outputs[self._tokens : self._end_of_results]:
            block = next(blocks, "")
            if _is_on_device(output):
                results[block].append(output)
        return results

    def _save(
        self, plan: Plan, outputs: Sequence[Any], left: _Saved, given: Container[Any]
    ) -> None:
        returned = set(_storages(outputs[: self._end_of_results]))
        own = (it for it in _storages(outputs) if it not in returned and it not in given)
        if (anchor := next(own, None)) is not None:
            needed = self._plans["backward"].inputs
            held = {name: left.held.get(block) for name, block in plan.outputs if name in needed}
            _saved[anchor] = _Saved(held, left.symbols)

    def __call__(self, arguments: list[Any]) -> Any:
        __tracebackhide__ = True
        if (plan := self._plans.get(self._role)) is None:
            with timeline.following(None):
                return self._graph.forward(arguments)
        category = "other" if self._role == "backward" else "activations"
        with _unseen():
            given = weakref.WeakSet(_storages(arguments))
            state = self._take_inputs(plan, arguments)
            sizes, most, work = self._sized(*state.symbols.items())
            if most > reporter.current().settings.profile.memory:
                # This raises before the host has to hold the values.
                memory.follow(plan, sizes, dict(state.held), {}, category)
        with timeline.following(work):
            outputs = native.run_uncounted(functools.partial(self._graph.forward, arguments))
        with _unseen():
            try:
                memory.follow(
                    plan, sizes, state.held, self._results_by_block(plan, outputs), category
                )
                if self._role == "forward":
                    self._save(plan, outputs, state, given)
            finally:
                state.held.clear()  # or a traceback would keep it
        return outputs
