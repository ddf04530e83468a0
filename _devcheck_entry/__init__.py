"""Entry points that must start without importing torch or compiling anything.

Importing ``torch_devcheck`` registers the ops and may build them, so the command line lives in this
package, which imports only the standard library until it is asked to work.

PYTEST_DONT_REWRITE: a session has imported it before pytest starts.
"""

import gc
import importlib
import sys
from types import ModuleType

_deferring = False


def _started_with_dash_m() -> bool:
    # While Python locates the module of `-m`, argv is ["-m", *the module's own arguments].
    if sys.argv[:1] != ["-m"]:
        return False
    module = sys.orig_argv[-len(sys.argv)]
    return module == "torch_devcheck" or (
        module.startswith("-") and module.endswith("mtorch_devcheck")
    )


def loading_is_deferred() -> bool:
    """Whether importing ``torch_devcheck`` should, for now, leave the package empty."""
    return _deferring or _started_with_dash_m()


def defer_loading() -> None:
    """Let the command line import the package's submodules without building the ops."""
    global _deferring
    _deferring = True


def load_package() -> ModuleType:
    """Import ``torch_devcheck`` in full, whether or not loading was deferred."""
    global _deferring
    _deferring = False
    package = importlib.import_module("torch_devcheck")
    return package if hasattr(package, "__all__") else importlib.reload(package)


def join_session() -> None:
    """Start the simulator for the session that the environment describes, if it is not running."""
    if loading_is_deferred():  # a `devcheck` command within a session needs no devices
        return
    # Our allocations would set off a full collection, which takes longer than all of start-up.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        from torch_devcheck._findings.session import Session
        from torch_devcheck._sim import start
        from torch_devcheck._simulate import is_simulating

        session = Session.inherited()
        if session and not is_simulating():
            start.start(session)
    except (ImportError, RuntimeError) as error:
        # Not an ordinary exception: a program that caught it would go on unchecked.
        raise SystemExit(f"devcheck: {error}") from error
    finally:
        if was_collecting:
            gc.enable()
