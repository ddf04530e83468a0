"""Device checks for PyTorch. Importing the package registers ``torch.ops.devcheck``."""

import importlib
import sys
from typing import TYPE_CHECKING

from _devcheck import __version__ as __version__


def _is_starting_the_command() -> bool:
    """Whether `python -m torch_devcheck` is importing us on its way to ``__main__``."""
    # While Python locates the module of `-m`, argv is ["-m", *the module's own arguments].
    if sys.argv[:1] != ["-m"]:
        return False
    module = sys.orig_argv[-len(sys.argv)]
    return module == __name__ or (module.startswith("-") and module.endswith(f"m{__name__}"))


# `--help` and `doctor` must work where nothing can be built.
if TYPE_CHECKING or not _is_starting_the_command():
    import torch  # noqa: F401  (see "Importing torch first" in _devcheck/simulator/__init__.py)

    from _devcheck.support.simulation_state import NotSimulatedError, is_simulating

    from . import cuda
    from ._close import assert_close
    from ._device import Device
    from ._headers import include_paths
    from ._misplaced import misplaced
    from ._ops import unary as _unary
    from ._ops.decompositions import decompositions
    from ._ops.functions import Comparison, compare, is_type, shape_as_tensor
    from ._ops.guards import expect_device, expect_same_device
    from ._outputs import check_out, checked_outputs
    from ._simulate import simulate
    from ._syncs import allow_sync, forbid_sync

    __all__ = [
        "AuditCase",
        "AuditResult",
        "Comparison",
        "Device",
        "NotSimulatedError",
        "allow_sync",
        "assert_close",
        "audit",
        "check_out",
        "checked_outputs",
        "compare",
        "cuda",
        "decompositions",
        "expect_device",
        "expect_same_device",
        "forbid_sync",
        "include_paths",
        "is_simulating",
        "is_type",
        "misplaced",
        "shape_as_tensor",
        "simulate",
    ]
    # ceil, ceil_ and the rest come from the table in csrc/ops/unary.h.
    globals().update(_unary.FUNCTIONS)
    __all__ += _unary.FUNCTIONS

if TYPE_CHECKING:
    from ._audit import AuditCase, AuditResult, audit

    def __getattr__(name: str) -> _unary.UnaryFunction: ...

else:

    def __getattr__(name: str) -> object:
        # On demand: the audit is a third of the import time, and a model never needs it.
        if name in ("AuditCase", "AuditResult", "audit"):
            return getattr(importlib.import_module("._audit", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
