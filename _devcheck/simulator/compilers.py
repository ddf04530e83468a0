"""Everything that would generate GPU code: torch.compile, Triton and TorchScript's fuser."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._triton

from _devcheck.support.console import say
from _devcheck.support.import_hook import when_imported

from .cuda.stand_ins import unavailable
from .patching import assign, wrap


@functools.cache
def _say_once() -> None:
    say("devcheck: torch.compile runs eagerly; no GPU code is generated")


def _run_eagerly(model: Callable[..., Any]) -> Any:
    import torch._dynamo

    # The wrapper that torch.compile returns (`_orig_mod` and all), with compilation off. Findings
    # then point at the user's lines, not at a generated graph.
    _say_once()
    return torch._dynamo.run(model)


def install() -> None:
    @wrap(torch, "compile")
    def compile(original: Any, model: Any = None, **options: Any) -> Any:
        generates_code = options.get("backend") in (None, "inductor", "cudagraphs")
        if not generates_code or options.get("disable"):
            return original(model, **options)
        return _run_eagerly if model is None else _run_eagerly(model)

    torch._C._jit_override_can_fuse_on_gpu(False)
    # Libraries that ask then take their portable path.
    assign(torch.utils._triton, has_triton=lambda *args, **kwargs: False)
    os.environ.setdefault("USE_HUB_KERNELS", "0")  # transformers would download CUDA binaries
    assign(torch.cuda, _compile_kernel=unavailable("a kernel compiled with NVRTC"))
    triton = unavailable("a Triton kernel")
    when_imported("triton.runtime.jit", lambda module: assign(module.JITFunction, run=triton))
    when_imported("triton.runtime.autotuner", lambda module: assign(module.Autotuner, run=triton))
    when_imported("triton.runtime.driver", lambda module: assign(module, _create_driver=triton))
