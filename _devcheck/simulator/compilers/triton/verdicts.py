"""Findings for what Triton's compiler refuses. The exceptions stay Triton's own."""

import traceback
from typing import Any

from _devcheck.blame.source import Site
from _devcheck.findings.record import Finding

from ...errors import reporter
from ...patching import wrap
from . import tuning


def _refused_line(error: BaseException) -> tuple[Site | None, str]:
    """The innermost line outside Triton's library, and the innermost reason."""
    from triton.compiler.code_generator import CodeGenerator

    site, reason = None, type(error).__name__
    cause: Any = error
    while cause is not None:
        reason = getattr(cause, "error_message", None) or reason
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            generator = frame.f_locals.get("self")
            if (
                isinstance(generator, CodeGenerator)
                and generator.jit_fn.src == getattr(cause, "src", None)
                and not generator.jit_fn.__module__.startswith("triton.language")
                and hasattr(cause.node, "lineno")
            ):
                site = generator.file_name, generator.begin_line + cause.node.lineno
        cause = cause.__cause__
    return site, reason


def _finding(name: str, error: Exception) -> Finding | None:
    from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    from .faults import LAUNCH

    active, op = reporter.current(), f"triton::{name}"
    if tuning.is_trying.get() and isinstance(
        error, OutOfResources | CompileTimeAssertionFailure | PTXASError
    ):
        return None  # the autotuner goes on to the next configuration
    if isinstance(error, OutOfResources):
        unit = "bytes of " * (error.name == "shared memory")
        need, gpu = f"{error.required} {unit}{error.name}", active.settings.profile.name
        message = f"{name} needs {need}, and the {gpu} allows {error.limit}"
        hint = "use smaller blocks or fewer stages or warps, or choose a GPU with --gpu"
        return active.here("unsupported-gpu", message, op, hint)
    if isinstance(error, CompilationError):
        site, reason = _refused_line(error)
    elif any(
        frame.f_code.co_name == "_do_compile" for frame, _ in traceback.walk_tb(error.__traceback__)
    ):
        site, reason = None, str(error)
    else:
        return None
    reason = reason.strip().partition("\n")[0]
    return active.within(
        active.here("compile-error", f"Triton cannot compile {name}: {reason}", op), site, LAUNCH
    )


def install(jit: Any) -> None:
    @wrap(jit.JITFunction, "run")
    def run(original: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return original(kernel, *args, **kwargs)
        except Exception as error:
            if not reporter.ride_on(error) and (finding := _finding(kernel.__name__, error)):
                reporter.current().attach(error, finding)
            raise
