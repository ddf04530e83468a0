"""Importing ``torch_devcheck``'s submodules without torch and without building the ops."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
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


@contextlib.contextmanager
def submodules_only() -> Iterator[None]:
    """Defer loading in this block, and leave it to the program's own import, if it has one."""
    global _deferring
    if "torch_devcheck" in sys.modules:  # that import is under way
        yield
        return
    _deferring = True
    try:
        yield
    finally:
        _deferring = False
        sys.modules.pop("torch_devcheck", None)  # its submodules stay


def load_package() -> ModuleType:
    """Import ``torch_devcheck`` in full, whether or not loading was deferred."""
    global _deferring
    _deferring = False
    package = importlib.import_module("torch_devcheck")
    return package if hasattr(package, "__all__") else importlib.reload(package)
