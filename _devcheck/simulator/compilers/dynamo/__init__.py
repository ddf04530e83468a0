"""torch.compile: Dynamo and AOTAutograd really trace, and their graphs run op by op.

Only a program that imports Dynamo gets the modules here that need it.
"""

from collections.abc import Callable
from typing import Any

import torch

from _devcheck.session.coverage import unchecked

from ...errors import reporter
from ...errors.replacements import nothing, unavailable
from ...patching import Patch
from . import compile_errors, placement, source_lines


def _compile_graph(*args: Any, **kwargs: Any) -> Any:
    from .backend import compile_graph

    return compile_graph(*args, **kwargs)


def _compile_with_cudagraphs(graph: Any, inputs: Any) -> Any:
    return _compile_graph(
        graph, inputs, config_patches={"triton.cudagraphs": True}, is_inductor=False
    )


def _reset_cudagraphs(original: Any) -> None:
    from . import overwriting

    overwriting.forget()
    original()


def _run_eagerly(model: Callable[..., Any]) -> Any:
    import torch._dynamo

    message = (
        "torch.compile did not trace, so graph breaks, recompile limits, fake kernels and "
        "overwritten outputs went unchecked"
    )
    finding = unchecked(message, "turn compile-eagerly off")
    reporter.current().ledger.add_lazily(message, lambda: finding)
    # The wrapper that torch.compile returns (`_orig_mod` and all), with compilation off.
    return torch._dynamo.run(model)


def _turn_tracing_off() -> None:
    @Patch("torch:compile", "--compile-eagerly").wrap
    def compile(original: Any, model: Any = None, **options: Any) -> Any:
        # Other backends are run for what they do, such as capturing flex attention's functions.
        if options.get("backend") not in (None, "inductor", "cudagraphs") or options.get("disable"):
            return original(model, **options)
        return _run_eagerly if model is None else _run_eagerly(model)


def install() -> None:
    source_lines.install()
    compile_errors.install()
    placement.install()
    Patch("torch._dynamo.utils:common_constant_types", "tracing a GPU's properties").edit(
        lambda types: types.add(torch.cuda._CudaDeviceProperties)
    )
    reason = "running compiled code without generating any"
    Patch("torch._dynamo.backends.cudagraphs", reason).replace(cudagraphs=_compile_with_cudagraphs)
    Patch("torch._inductor.compile_fx", reason).replace(
        compile_fx=_compile_graph,
        _compile_fx_inner=unavailable("calling inductor's code generator directly"),
    )
    Patch("torch._inductor.async_compile", reason).replace(maybe_warm_pool=nothing)
    Patch("torch._inductor.cudagraph_trees:reset_cudagraph_trees", "resetting CUDA graphs").wrap(
        _reset_cudagraphs
    )
    if reporter.current().settings.compile_eagerly:
        _turn_tracing_off()
