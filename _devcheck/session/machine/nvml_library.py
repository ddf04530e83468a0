"""What ctypes gives a program that loads libnvidia-ml, as pynvml and its many copies do."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from ..session import Session
from . import nvml
from .cards import cards_of

_C_TYPES = {"d": ctypes.c_size_t, "p": ctypes.c_size_t, "u": ctypes.c_uint, "s": ctypes.c_char_p}
_ERROR_TEXTS = {code: ctypes.create_string_buffer(it) for code, it in nvml.ERROR_TEXTS.items()}


def _error_text(code: int) -> int:
    return ctypes.addressof(_ERROR_TEXTS.get(code, _ERROR_TEXTS[nvml.UNKNOWN]))


def _not_supported() -> None:
    raise nvml.Failure(nvml.NOT_SUPPORTED)


class _Exports:
    """Real C functions, so that arguments are converted as for the real library."""

    def __init__(self, session: Session) -> None:
        self._state = nvml.Nvml(cards_of(session))
        self._functions = self._state.functions()
        self._made: dict[str, Any] = {
            "nvmlErrorString": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(_error_text)
        }

    def address_of(self, name: str) -> int:
        if name not in self._made:
            kinds, function = self._functions.get(name, ("", _not_supported))
            prototype = ctypes.CFUNCTYPE(ctypes.c_int, *(_C_TYPES[kind] for kind in kinds))
            call = functools.partial(self._call, name, kinds, function)
            self._made.setdefault(name, prototype(call))
        return ctypes.cast(self._made[name], ctypes.c_void_p).value or 0

    def _call(self, name: str, kinds: str, function: Callable[..., object], *given: Any) -> int:
        if not (self._state.users or name.startswith(("nvmlInit", "nvmlSystemGetCuda"))):
            return nvml.UNINITIALIZED
        readers = {"d": self._state.card_of, "s": lambda it: os.fsdecode(it or b"")}
        try:
            function(*(readers.get(kind, int)(it) for kind, it in zip(kinds, given, strict=True)))
        except nvml.Failure as failure:
            return int(failure.args[0])
        return nvml.SUCCESS


_exports_of = functools.cache(_Exports)  # for ever, since callers keep the functions' addresses


class _Library(ctypes.CDLL):
    _exports: _Exports

    def __getitem__(self, name: Any) -> Any:
        if not str(name).startswith("nvml"):
            raise AttributeError(f"{self._name}: undefined symbol: {name}")
        function: Any = self._FuncPtr(self._exports.address_of(name))
        function.__name__ = name
        return function


def load(original: Any, library: Any, name: Any = None, *args: Any, **kwargs: Any) -> None:
    """In place of CDLL.__init__."""
    __tracebackhide__ = True
    session = "libnvidia-ml.so" in str(name) and Session.inherited()
    if not session:
        original(library, name, *args, **kwargs)
        return
    original(library, None)
    library.__class__ = _Library
    library._name, library._exports = name, _exports_of(session)
