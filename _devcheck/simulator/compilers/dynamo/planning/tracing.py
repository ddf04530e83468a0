"""Runs Inductor on a graph of Dynamo's, as far as its scheduler.

This is a second trace. Inductor's decompositions and passes change values, random numbers and
errors, so the graphs that they give are never run.
"""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._guards import TracingContext, detect_fake_mode
from torch._inductor import compile_fx
from torch._inductor.debug import DebugContext
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import Scheduler
from torch._inductor.virtualized import V
from torch.fx import GraphModule

from . import buffers, decisions, schedule
from .plan import Plan, UnplannableError

_AOT_SETTINGS = {
    "force_non_lazy_backward_lowering": True,
    "enable_autograd_cache": False,
    "enable_remote_autograd_cache": False,
}


def _report_strides(lowering: GraphLowering) -> None:
    """AOTAutograd gives the backward graph's inputs the strides that the forward graph chose."""
    if (reported := TracingContext.get().output_strides) is None:
        return
    for output in lowering.graph_outputs:
        is_tensor = buffers.is_tensor(output)
        reported.append(
            tuple(map(buffers.hint, buffers.operand(output).strides)) if is_tensor else None
        )


def _plan_of(graph: GraphModule, inputs: Sequence[Any], options: dict[str, Any]) -> Plan:
    # The passes rename nodes, and these names tie a forward graph to its backward graph.
    outputs = [getattr(each, "name", "") for each in graph.graph.output_node().args[0]]  # type: ignore[union-attr]
    roles = {name: options.get(name, False) for name in ("is_inference", "is_backward")}
    compile_fx.view_to_reshape(graph)
    with torch.no_grad():
        mode = compile_fx.fake_tensor_prop(graph, inputs)
    compile_fx._recursive_record_original_output_strides(graph)
    with V.set_fake_mode(mode), DebugContext(), compile_fx.get_cuda_device_context(graph):
        compile_fx._recursive_post_grad_passes(graph, is_inference=roles["is_inference"])
        lowering = GraphLowering(graph, example_inputs=inputs, shape_env=mode.shape_env, **roles)
        with V.set_graph_handler(lowering), V.set_extern_kernel_nodes([]):
            lowering.run(*inputs)
            if not roles["is_backward"]:
                _report_strides(lowering)
            lowering.init_wrapper_code()
            return schedule.read(Scheduler(lowering.operations), outputs)


@contextlib.contextmanager
def _leaving_no_trace(inputs: Sequence[Any]) -> Iterator[None]:
    """The first trace's backward graph is yet to be compiled, and new guards would recompile."""
    mode = detect_fake_mode(inputs)
    if mode is None or mode.shape_env is None or (context := TracingContext.try_get()) is None:
        raise UnplannableError("Dynamo did not trace it")
    before = dict(vars(context))
    try:
        with mode.shape_env.suppress_guards(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        vars(context).update(before)


def plans_of(graph: GraphModule, inputs: Sequence[Any], ignore_shape_env: bool) -> dict[str, Plan]:
    """By role: "inference", or "forward" and "backward"."""
    plans: dict[str, Plan] = {}

    def never_run(arguments: list[Any]) -> None:
        raise AssertionError("a planned graph is not for running")

    never_run._boxed_call = True  # type: ignore[attr-defined]

    def plan(graph: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        role = next((it for it in ("inference", "backward") if options.get(f"is_{it}")), "forward")
        plans[role] = _plan_of(graph, inputs, options)
        return never_run

    if any(node.meta.get("unbacked_bindings") for node in graph.graph.nodes):
        raise UnplannableError("its sizes depend on data")
    if not torch.utils._triton.has_triton():
        raise UnplannableError("Triton is missing, or does not support this GPU")
    with (
        _leaving_no_trace(inputs),
        decisions.without_benchmarks(),
        torch._functorch.config.patch(_AOT_SETTINGS),
    ):
        compile_fx._compile_fx_main(graph, inputs, plan, ignore_shape_env)
    if "forward" in plans and "backward" not in plans:
        raise UnplannableError("its backward pass was not lowered")
    return plans
