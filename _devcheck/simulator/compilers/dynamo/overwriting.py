"""mode="reduce-overhead": a step's CUDA graphs reuse the memory of the step before's outputs.

The steps are counted as in inductor's cudagraph_trees.py. Wherever inductor might not use a CUDA
graph, nothing is overwritten.
"""

import collections
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._dynamo.mutation_guard import GenerationTracker
from torch._inductor import config
from torch._inductor.utils import get_first_incompatible_cudagraph_node
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from _devcheck.blame.origin import Site

from ... import native, origins

Run = Callable[[list[Any]], Any]
# The first run warms up and the second records. Later ones replay.
_RUNS_BEFORE_REPLAY = 2


@dataclasses.dataclass
class _Output:
    storage: weakref.ref[torch.UntypedStorage]
    call: Site | None
    # A replay's output is not freed, so the next step may still take it as an input.
    is_replayed: bool

    def overwrite(self, by: Site | None) -> None:
        if (storage := self.storage()) is not None:
            made, again = (
                'File "{}", line {}'.format(*site) if site else "unknown"
                for site in (self.call, by)
            )
            native.revoke(
                storage,
                "Error: accessing tensor output of CUDAGraphs that has been overwritten by a "
                f"subsequent run. Stack trace: {made}. The subsequent run: {again}. To prevent "
                "overwriting, clone the tensor outside of torch.compile().",
            )


@dataclasses.dataclass
class _Pool:
    step: int | None = None
    awaits_backward: bool = False
    outputs: list[_Output] = dataclasses.field(default_factory=list)

    def end_step_if_over(self) -> list[_Output]:
        from torch._inductor.cudagraph_trees import MarkStepBox

        marks, earlier = MarkStepBox.mark_step_counter, self.step
        self.step = marks or GenerationTracker.generation
        live = [output for output in self.outputs if output.storage() is not None]
        is_over = self.step != earlier and (marks or not self.awaits_backward)
        self.outputs = [] if is_over else live
        return live if is_over else []


# Each thread has its own. Not a threading.local, which a backward pass does not share.
_pools: dict[tuple[int, torch.device], _Pool] = collections.defaultdict(_Pool)


def forget() -> None:
    _pools.clear()


def _storages(values: Iterable[Any]) -> Iterator[torch.UntypedStorage]:
    tensors = (each for each in values if isinstance(each, torch.Tensor))
    return (tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor))


def _is_surely_captured(graph: GraphModule) -> bool:
    options = config.triton
    limits = (
        "cudagraph_capture_sizes",
        "cudagraph_min_partition_size",
        "cudagraph_trees_generation_cloning",
    )
    if not options.cudagraph_trees or any(getattr(options, name, None) for name in limits):
        return False
    if getattr(config, "cudagraph_policy", None) or get_first_incompatible_cudagraph_node(graph):
        return False
    inputs = graph.graph.find_nodes(op="placeholder")
    if options.cudagraph_skip_dynamic_graphs and any(
        isinstance(each.meta.get("val"), torch.SymInt) for each in inputs
    ):
        return False
    facts = torch._guards.TracingContext.get().fw_metadata
    static = {inputs[i] for i in facts.static_input_indices if i < len(inputs)} if facts else set()
    copies = graph.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    return {copy.args[0] for copy in copies} <= static and not any(graph.children())


def watcher(graph: GraphModule, role: str) -> Callable[[Run, list[Any]], Any] | None:
    """What must run this graph, if it would be a CUDA graph."""
    if not config.triton.cudagraphs:
        return None
    values = tree_leaves([node.meta.get("val") for node in graph.graph.nodes])
    devices = {value.device for value in values if isinstance(value, torch.Tensor)}
    gpus = [device for device in devices if device.type == "cuda"]
    runs: collections.Counter[tuple[int, ...]] = collections.Counter()  # by the dynamic sizes

    def run_backward(run: Run, arguments: list[Any]) -> Any:
        __tracebackhide__ = True
        for device in gpus:
            _pools[threading.get_ident(), device].awaits_backward = False
        return run(arguments)

    def run_forward(run: Run, arguments: list[Any]) -> Any:
        __tracebackhide__ = True
        pool, call = _pools[threading.get_ident(), gpus[0]], origins.calling_site()
        ended = pool.end_step_if_over()
        for output in ended:
            if not output.is_replayed:
                output.overwrite(call)
        sizes = tuple(each for each in arguments if isinstance(each, int))
        runs[sizes] += 1
        given = weakref.WeakSet(_storages([*arguments, *graph.buffers(), *vars(graph).values()]))
        results = run(arguments)
        made = set(_storages(results))
        for output in ended:
            if output.is_replayed and output.storage() not in made:
                output.overwrite(call)
        is_replayed = runs[sizes] > _RUNS_BEFORE_REPLAY
        pool.outputs += [
            _Output(weakref.ref(each), call, is_replayed) for each in made if each not in given
        ]
        pool.awaits_backward |= role == "forward"
        return results

    if role == "backward":
        return run_backward
    return run_forward if len(devices) == len(gpus) == 1 and _is_surely_captured(graph) else None
