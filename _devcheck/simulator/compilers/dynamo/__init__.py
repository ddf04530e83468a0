"""torch.compile: Dynamo and AOTAutograd really trace, and their graphs run op by op.

Only a program that imports Dynamo gets the modules here that need it.
"""

from collections.abc import Callable
from typing import Any

import torch

from _devcheck.session.coverage import unchecked
from _devcheck.support.import_hook import when_imported

from ...errors import reporter
from ...errors.replacements import nothing, unavailable
from ...patching import assign, wrap
from . import placement, refusals, source_lines


def _compile_graph(*args: Any, **kwargs: Any) -> Any:
    from .backend import compile_graph

    return compile_graph(*args, **kwargs)


def _replace_inductor(module: Any) -> None:
    direct_use = unavailable("calling inductor's code generator directly")
    assign(module, compile_fx=_compile_graph, _compile_fx_inner=direct_use)


def _replace_cudagraphs_backend(module: Any) -> None:
    def cudagraphs(graph: Any, inputs: Any) -> Any:
        return _compile_graph(graph, inputs, config_patches={"triton.cudagraphs": True})

    assign(module, cudagraphs=cudagraphs)


def _declare_constants(utils: Any) -> None:
    utils.common_constant_types.add(torch.cuda._CudaDeviceProperties)


def _watch_resets(cudagraph_trees: Any) -> None:
    @wrap(cudagraph_trees, "reset_cudagraph_trees")
    def reset(original: Any) -> None:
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
    @wrap(torch, "compile")
    def compile(original: Any, model: Any = None, **options: Any) -> Any:
        # Other backends are run for what they do, such as capturing flex attention's functions.
        if options.get("backend") not in (None, "inductor", "cudagraphs") or options.get("disable"):
            return original(model, **options)
        return _run_eagerly if model is None else _run_eagerly(model)


def install() -> None:
    source_lines.install()
    when_imported("torch._dynamo.convert_frame", refusals.install)
    when_imported("torch._dynamo.utils", placement.install)
    when_imported("torch._dynamo.utils", _declare_constants)
    when_imported("torch._dynamo.backends.cudagraphs", _replace_cudagraphs_backend)
    when_imported("torch._inductor.compile_fx", _replace_inductor)
    when_imported("torch._inductor.async_compile", lambda m: assign(m, maybe_warm_pool=nothing))
    when_imported("torch._inductor.cudagraph_trees", _watch_resets)
    if reporter.current().settings.compile_eagerly:
        _turn_tracing_off()
