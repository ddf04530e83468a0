"""What stands in for inductor: AOTAutograd's graphs, run op by op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import compile_fx, config
from torch._inductor.virtualized import V
from torch.fx import GraphModule

from ... import native
from ...errors import reporter
from . import flex_limits, fusion, in_place, layouts, leniency, overwriting, planning
from .planning import timeline
from .planning.plan import Plan
from .planning.planned_graph import PlannedGraph


def _runnable(
    graph: GraphModule,
    inputs: Any,
    role: str,
    settings: dict[str, Any],
    is_inductor: bool,
    plans: dict[str, Plan] | None,
) -> Any:
    with config.patch(settings):  # a backward graph is compiled long after its forward graph
        watch = overwriting.watcher(graph, role)
        if plans is not None:
            timeline.mark_opaque_calls(graph.graph)
        in_place.write_inputs_directly(graph.graph)
        for module in graph.modules():
            if isinstance(module, GraphModule):
                if is_inductor:
                    flex_limits.check(module)
                layouts.hold_to_traced(module.graph)
                if not reporter.current().settings.shapes_only:
                    fusion.widen_chains(module.graph)
                leniency.accept_more(module.graph)
                module.recompile()
    graph.graph.set_codegen(torch.fx.graph._BoxedCodeGen())  # frees inputs as they are used up
    graph.recompile()
    forward = graph.forward if plans is None else PlannedGraph(graph, role, plans)

    def run(arguments: list[Any]) -> Any:
        __tracebackhide__ = True
        outer = native.set_uploads_are_constants(True)
        try:
            return watch(forward, arguments) if watch else forward(arguments)
        finally:
            native.set_uploads_are_constants(outer)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def compile_graph(
    graph: GraphModule,
    inputs: Sequence[Any],
    inner_compile: Any = None,
    config_patches: dict[str, Any] | None = None,
    decompositions: dict[Any, Callable[..., Any]] | None = None,
    ignore_shape_env: bool = False,
    is_inductor: bool = True,
    **others: Any,
) -> Any:
    """Takes the place, and the arguments, of inductor's compile_fx."""
    if V.aot_compilation is True:
        raise reporter.current().not_simulated("compiling ahead of time with AOTInductor")
    if torch._functorch.config.bundled_autograd_cache:
        raise reporter.current().not_simulated("saving compiled code")
    settings = dict(config_patches or {})
    if graph.meta.get("cudagraph_annotation"):
        settings["triton.cudagraphs"] = False
    again = functools.partial(compile_graph, config_patches=settings, decompositions=decompositions)
    if not compile_fx.graph_returns_tuple(graph):
        return compile_fx.make_graph_return_tuple(graph, inputs, again)
    if isinstance(graph.graph._codegen, torch.fx.graph._PyTreeCodeGen):
        return compile_fx.handle_dynamo_export_graph(graph, inputs, again)

    plans: dict[str, Plan] | None = {} if is_inductor and planning.is_wanted(graph) else None
    compilers: dict[str, Any] = {
        f"{name}_compiler": functools.partial(
            _runnable, role=role, settings=settings, is_inductor=is_inductor, plans=plans
        )
        for name, role in [("fw", "forward"), ("bw", "backward"), ("inference", "inference")]
    }
    with config.patch(settings), enable_python_dispatcher():
        compiled = aot_autograd(
            **compilers,
            decompositions=leniency.decompositions(decompositions),
            partition_fn=min_cut_rematerialization_partition,
            keep_inference_input_mutations=True,
            ignore_shape_env=ignore_shape_env,
        )(graph, inputs)
        if plans is not None:
            plans |= planning.plans_of(graph, inputs, ignore_shape_env)
    return compiled
