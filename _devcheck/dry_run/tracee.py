"""A traced thread: the system call at which it has stopped, and its memory."""

import ctypes
import errno
import os
from collections.abc import Callable

from . import libc
from .system_calls import MACHINE

_GETREGSET, _SETREGSET, _NT_PRSTATUS, _NT_ARM_SYSTEM_CALL = 0x4204, 0x4205, 1, 0x404
# Places in the kernel's struct of registers: their count, the call's number, its arguments, its
# result and the stack pointer.
_COUNT, _NUMBER, _ARGUMENTS, _RESULT, _STACK = (
    (27, 15, (14, 13, 12, 7, 9, 8), 10, 19) if MACHINE == "x86_64" else (34, 8, range(6), 0, 31)
)
_RED_ZONE = 128  # below the stack pointer, which a function may still use
_PATH_MAX = 4096
_NO_CALL = (ctypes.c_int * 1)(-1)


def _span_of(data: ctypes.Array) -> ctypes.Array:
    return (ctypes.c_size_t * 2)(ctypes.addressof(data), ctypes.sizeof(data))


class Tracee:
    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._registers = (ctypes.c_int64 * _COUNT)()
        self._span = _span_of(self._registers)
        self._memory: int | None = None
        self._changed: dict[int, int] = {}  # the registers that the program expects back
        # Gets the call's result, and gives the one that the program sees.
        self.on_return: Callable[[int], int] | None = None

    def close(self) -> None:
        if self._memory is not None:
            os.close(self._memory)

    def _store_registers(self) -> None:
        libc.ptrace(_SETREGSET, self.thread, _NT_PRSTATUS, self._span)

    def begin_call(self) -> int:
        """Returns its number."""
        libc.ptrace(_GETREGSET, self.thread, _NT_PRSTATUS, self._span)
        return self._registers[_NUMBER]

    def argument(self, position: int) -> int:
        return self._registers[_ARGUMENTS[position]]

    def set_argument(self, position: int, value: int) -> None:
        self._changed.setdefault(_ARGUMENTS[position], self.argument(position))
        self._registers[_ARGUMENTS[position]] = value
        self._store_registers()

    def point_argument_at(self, position: int, data: bytes) -> None:
        address = (self._registers[_STACK] - _RED_ZONE - len(data)) & -16
        self.write(address, data)
        self.set_argument(position, address)

    def answer(self, result: int) -> None:
        """In place of the kernel, which then skips the call."""
        self._registers[_RESULT] = result
        if MACHINE == "x86_64":
            self._registers[_NUMBER] = -1
        else:
            libc.ptrace(_SETREGSET, self.thread, _NT_ARM_SYSTEM_CALL, _span_of(_NO_CALL))
        self._store_registers()

    @property
    def must_stop_on_return(self) -> bool:
        return bool(self._changed or self.on_return)

    def end_call(self) -> None:
        changed, on_return, self._changed, self.on_return = self._changed, self.on_return, {}, None
        libc.ptrace(_GETREGSET, self.thread, _NT_PRSTATUS, self._span)
        result = self._registers[_RESULT]
        for place, value in changed.items():
            self._registers[place] = value
        self._registers[_RESULT] = on_return(result) if on_return else result
        self._store_registers()

    def _open_memory(self) -> int:
        if self._memory is None:
            self._memory = os.open(f"/proc/{self.thread}/mem", os.O_RDWR)
        return self._memory

    def read(self, address: int, size: int) -> bytes:
        memory = self._open_memory()
        try:
            return os.pread(memory, size, address)
        except OSError:
            raise OSError(errno.EFAULT, "bad address") from None

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self._open_memory(), data, address)

    def peek_path(self, position: int) -> bytes:
        """A quick look at an argument, which gives nothing unless that is easy."""
        if self._memory is None:
            return b""
        try:
            data = os.pread(self._memory, 256, self._registers[_ARGUMENTS[position]])
        except OSError:
            return b""
        return data[: max(data.find(0), 0)]

    def read_path(self, address: int) -> str:
        for size in (256, _PATH_MAX):
            path, end, _ = self.read(address, size).partition(b"\0")
            if end:
                return os.fsdecode(path)
        raise OSError(errno.ENAMETOOLONG, "too long a path")
