"""Triton on simulated devices: its real compiler gives the refusals, and the source is interpreted.

Only a program that imports Triton gets the modules here that need it.
"""

import importlib.util
from typing import Any

from _devcheck.session.coverage import unchecked
from _devcheck.support.import_hook import when_imported

from ...errors import reporter
from ...patching import assign, wrap
from . import refusals, tuning


def _create_driver() -> Any:
    if importlib.util.find_spec("numpy") is None:
        raise reporter.current().not_simulated("Triton without NumPy installed")
    from .driver import Driver

    return Driver()


def _replace_driver(module: Any) -> None:
    assign(module, _create_driver=_create_driver)


def _watch_stock_interpreter(module: Any) -> None:
    @wrap(module.GridExecutor, "__call__")
    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        message = "TRITON_INTERPRET is set, so Triton's kernels ran with no checks"
        reporter.current().ledger.add_lazily(message, lambda: unchecked(message, "unset it"))
        return original(*args, **kwargs)


def install() -> None:
    # Before simulate(), it may have found that there is no GPU.
    when_imported("torch.utils._triton", lambda module: module.has_triton.cache_clear())
    when_imported("triton.runtime.driver", _replace_driver)
    when_imported("triton.runtime.jit", refusals.install)
    when_imported("triton.compiler.code_generator", refusals.note_lines)
    when_imported("triton.runtime.autotuner", tuning.install)
    when_imported("triton.runtime.interpreter", _watch_stock_interpreter)
