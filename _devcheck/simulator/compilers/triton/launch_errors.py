"""Findings for what Triton's compiler refuses. The exceptions stay Triton's own."""

import traceback
from typing import Any

from _devcheck.blame.origin import Site
from _devcheck.findings.record import Finding

from ...errors import reporter
from ...patching import Patch
from . import tuning

# The attribute of a CompilationError that holds its line, unless that is in Triton's library.
_SITE = "_devcheck_site"


def _refused_line(error: BaseException) -> tuple[Site | None, str]:
    """The innermost line, and the innermost reason."""
    site, reason = None, type(error).__name__
    cause: BaseException | None = error
    while cause is not None:
        site = vars(cause).get(_SITE, site)
        reason = getattr(cause, "error_message", None) or reason
        cause = cause.__cause__
    return site, reason


def _note_line(original: Any, generator: Any, node: Any) -> Any:
    from triton.compiler.errors import CompilationError

    __tracebackhide__ = True
    try:
        return original(generator, node)
    except CompilationError as error:
        line = getattr(error.node, "lineno", None)
        if line and not generator.jit_fn.__module__.startswith("triton.language"):
            vars(error).setdefault(_SITE, (generator.file_name, generator.begin_line + line))
        raise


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


def install() -> None:
    reason = "explaining Triton's compile errors"
    Patch("triton.compiler.code_generator:CodeGenerator.visit_FunctionDef", reason).wrap(_note_line)

    @Patch("triton.runtime.jit:JITFunction.run", reason).wrap
    def run(original: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return original(kernel, *args, **kwargs)
        except Exception as error:
            if not reporter.attached_to(error) and (finding := _finding(kernel.__name__, error)):
                reporter.current().attach(error, finding)
            raise
