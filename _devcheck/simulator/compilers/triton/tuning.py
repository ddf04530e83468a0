"""Autotuning that runs each configuration once, and takes the first that fits.

Those runs are on the real arguments, which is how a missing `reset_to_zero` shows.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from typing import Any

from ... import native
from ...patching import Patch

_has_chosen = contextvars.ContextVar("has_chosen", default=False)
_configuration = contextvars.ContextVar("configuration", default="")
_may_rerun = contextvars.ContextVar("may_rerun", default=True)
is_trying = contextvars.ContextVar("is_trying", default=False)  # one of several configurations


@contextlib.contextmanager
def _set(variable: contextvars.ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def without_reruns() -> contextlib.AbstractContextManager[None]:
    return _set(_may_rerun, False)


def is_dry_run() -> bool:
    return is_trying.get() and not _may_rerun.get()


def circumstances() -> str:
    """For the end of a finding's message."""
    return f", while the autotuner tries {_configuration.get()}" if is_trying.get() else ""


def _run_once(kernel_call: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
    __tracebackhide__ = True
    if _has_chosen.get() and not _may_rerun.get():  # compiling the rest would show nothing
        return [math.inf] * len(quantiles)
    native.forbid_autotuning("Triton's autotuner")
    with _set(is_trying, True):
        kernel_call()
    _has_chosen.set(True)
    return [1.0] * len(quantiles)


def _without_disk_cache(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
    """A choice made here must not be read back on a GPU."""
    tune()
    return False


def install() -> None:
    reason = "autotuning without timing"
    # A property, since it must win over the instance's own benchmark function.
    Patch("triton.runtime.autotuner:Autotuner", reason).replace(
        do_bench=property(lambda tuner: _run_once),
        check_disk_cache=_without_disk_cache,
    )

    @Patch("triton.runtime.autotuner:Autotuner._bench", "naming a faulty configuration").wrap
    def bench(original: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        settings = config.kwargs or {"num_warps": config.num_warps}
        with _set(_configuration, ", ".join(f"{key}={value}" for key, value in settings.items())):
            return original(*args, config=config, **kwargs)

    @Patch("triton.runtime.autotuner:Autotuner.run", reason).wrap
    def run(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with _set(_has_chosen, False):
            return original(*args, **kwargs)
