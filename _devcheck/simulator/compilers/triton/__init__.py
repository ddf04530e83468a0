"""Triton on simulated devices: its real compiler gives the refusals, and the source is interpreted.

Only a program that imports Triton gets the modules here that need it.
"""

import importlib.util
from typing import Any

from _devcheck.session.coverage import unchecked

from ...errors import reporter
from ...patching import Patch
from . import launch_errors, tuning


def _create_driver() -> Any:
    if importlib.util.find_spec("numpy") is None:
        raise reporter.current().not_simulated("Triton without NumPy installed")
    from .driver import Driver

    return Driver()


def _run_stock_interpreter(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    message = "TRITON_INTERPRET is set, so Triton's kernels ran with no checks"
    reporter.current().ledger.add_lazily(message, lambda: unchecked(message, "unset it"))
    return original(*args, **kwargs)


def install() -> None:
    # Before simulate(), it may have found that there is no GPU.
    Patch("torch.utils._triton:has_triton", "finding Triton").edit(lambda it: it.cache_clear())
    Patch("triton.runtime.driver", "running Triton's kernels").replace(
        _create_driver=_create_driver
    )
    Patch("triton.runtime.interpreter:GridExecutor.__call__", "noticing TRITON_INTERPRET").wrap(
        _run_stock_interpreter
    )
    launch_errors.install()
    tuning.install()
