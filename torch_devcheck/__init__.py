"""Device checks for PyTorch. Importing the package registers ``torch.ops.devcheck``."""

import importlib
import sys
from typing import TYPE_CHECKING

from _devcheck_entry import deferral as _deferral

from ._version import __version__ as __version__

# `devcheck --help` and `devcheck doctor` must work where nothing can be built.
if TYPE_CHECKING or not _deferral.loading_is_deferred():
    # First, because in a session it starts the simulator, which imports our other modules.
    import torch  # noqa: F401

    from . import _registration, _unary, cuda  # noqa: F401
    from ._close import assert_close
    from ._decompositions import decompositions
    from ._device import Device
    from ._headers import include_paths
    from ._misplaced import misplaced
    from ._ops import (
        Comparison,
        compare,
        expect_device,
        expect_same_device,
        is_type,
        shape_as_tensor,
    )
    from ._outputs import check_out, checked_outputs
    from ._simulate import simulate
    from ._simulated import NotSimulatedError, is_simulating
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
        if submodule := sys.modules.get(f"{__name__}.{name}"):  # older than this module object
            return submodule
        if "__all__" not in globals() and "torch" in sys.modules and not name.startswith("_"):
            # This thread imported us while another was starting the simulator without the ops.
            importlib.import_module("torch")  # which waits for that
            if vars(package := importlib.import_module(__name__)) is not globals():
                return getattr(package, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
