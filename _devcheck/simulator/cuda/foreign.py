"""Giving each native library the stand-in CUDA runtime of csrc/sim/runtime, as it is loaded."""

from typing import Any

from .. import native
from ..patching import Patch


def install() -> None:
    native.stand_in_for_cudart()
    for loader in ("_imp:create_dynamic", "_imp:exec_dynamic", "ctypes:_dlopen"):

        @Patch(loader, "answering the CUDA calls of native libraries").wrap
        def load(original: Any, *args: Any, **kwargs: Any) -> Any:
            loaded = original(*args, **kwargs)
            native.stand_in_for_cudart()
            return loaded
