"""Calls of the C library that Python's `os` lacks."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
# Bare, for speed: the tracer needs them for each of the program's calls.
ptrace, readlink = _libc.ptrace, _libc.readlink


def call(name: str, *arguments: object) -> int:
    """Raises OSError."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, name)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def prctl(option: int, value: int | bytes) -> None:
    call("prctl", option, value, 0, 0, 0)
