"""Which of a session's processes hold memory on which GPU.

Each process that uses CUDA maps a small file in the session's folder, and its allocator writes
there. So nothing is sent, and a reader sees the present figures.
"""

import contextlib
import ctypes
import mmap
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from _devcheck.support import platform
from _devcheck.support.gpus import CONTEXT

from ..launcher import JOB_VARIABLE

_PREFIX = "gpu-memory-"
_MOST_DEVICES = 64
_NO_CONTEXT = -1


class _Record(ctypes.Structure):
    """The arrays go by visible device."""

    _fields_ = (
        ("node", ctypes.c_int64),
        ("physical", ctypes.c_int64 * _MOST_DEVICES),
        ("reserved", ctypes.c_int64 * _MOST_DEVICES),
    )


class Holder(NamedTuple):
    pid: int
    gpu: int
    bytes: int  # with its context


_own: _Record | None = None


def _node() -> int:
    """Under --world-size, the played ranks of other nodes have GPUs of their own."""
    return int(os.environ.get("GROUP_RANK", 0)) if JOB_VARIABLE in os.environ else 0


def begin(folder: str | None, visible: Sequence[int]) -> int:
    """Returns the address at which this process's allocator is to keep its figures."""
    global _own
    if _own is None:
        _own = _Record(_node(), tuple(visible), (_NO_CONTEXT,) * _MOST_DEVICES)
        with contextlib.suppress(OSError):  # then only this process sees them
            if folder:
                with open(f"{folder}/{_PREFIX}{os.getpid()}", "w+b", buffering=0) as file:
                    file.write(bytes(_own))
                    _own = _Record.from_buffer(mmap.mmap(file.fileno(), 0))
        # Tensors are still freed after this module's variables are gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_own))
    return ctypes.addressof(_own.reserved)


def note_context(device: int) -> None:
    if _own is not None and _own.reserved[device] == _NO_CONTEXT:
        _own.reserved[device] = 0


def forget_parent() -> None:
    global _own
    _own = None


def _records(folder: str | None) -> Iterator[tuple[int, _Record]]:
    if _own is not None:
        yield os.getpid(), _own
    for path in Path(folder).glob(f"{_PREFIX}*") if folder else ():
        with contextlib.suppress(OSError, ValueError):  # it is not yet written
            pid = int(path.name.removeprefix(_PREFIX))
            if pid != os.getpid() and platform.is_running(pid):
                yield pid, _Record.from_buffer_copy(path.read_bytes())


def holders(folder: str | None) -> list[Holder]:
    return sorted(
        Holder(pid, gpu, CONTEXT + reserved)
        for pid, record in _records(folder)
        for gpu, reserved in zip(record.physical, record.reserved, strict=True)
        if reserved != _NO_CONTEXT and record.node == _node()
    )
