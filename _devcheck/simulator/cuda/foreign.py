"""Giving each native library the stand-in CUDA runtime of csrc/sim/runtime, as it is loaded."""

import _imp
import ctypes
from typing import Any

from .. import native
from ..patching import wrap


def install() -> None:
    native.stand_in_for_cudart()
    for owner, loader in [(_imp, "create_dynamic"), (_imp, "exec_dynamic"), (ctypes, "_dlopen")]:

        @wrap(owner, loader)
        def load(original: Any, *args: Any, **kwargs: Any) -> Any:
            loaded = original(*args, **kwargs)
            native.stand_in_for_cudart()
            return loaded
