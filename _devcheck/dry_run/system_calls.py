"""The system calls that take a path or change a file's attributes, and a filter to stop them."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from . import libc

MACHINE = os.uname().machine
# The architecture's name for seccomp, and its numbers for seccomp() and ioctl().
_MACHINES = {"x86_64": (0xC000003E, 317, 16), "aarch64": (0xC00000B7, 277, 29)}
IS_KNOWN_MACHINE = MACHINE in _MACHINES
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000


class SystemCall(NamedTuple):
    name: str
    x86_64: int
    aarch64: int | None
    handler: str  # a method of redirection.Redirection
    # The positions of arguments.
    folder: int | None = None
    path: int | None = None
    flags: int | None = None
    implied_flags: int = 0


_: None = None
_OF_LINK = AT_SYMLINK_NOFOLLOW
# fmt: off
_CALLS = [SystemCall(*row) for row in [  # type: ignore[arg-type]
    ("open", 2, _, "open", _, 0, 1),
    ("openat", 257, 56, "open", 0, 1, 2),
    ("creat", 85, _, "open", _, 0, _, os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    ("truncate", 76, 45, "open", _, 0, _, os.O_WRONLY),
    ("stat", 4, _, "stat", _, 0),
    ("lstat", 6, _, "stat", _, 0, _, _OF_LINK),
    ("newfstatat", 262, 79, "stat", 0, 1, 3),
    ("statx", 332, 291, "stat", 0, 1, 2),
    ("access", 21, _, "access", _, 0),
    ("faccessat", 269, 48, "access", 0, 1),
    ("faccessat2", 439, 439, "access", 0, 1, 3),
    ("readlink", 89, _, "read_link", _, 0, _, _OF_LINK),
    ("readlinkat", 267, 78, "read_link", 0, 1, _, _OF_LINK),
    ("execve", 59, 221, "look_up", _, 0),
    ("execveat", 322, 281, "look_up", 0, 1, 4),
    ("chdir", 80, 49, "look_up", _, 0),
    ("statfs", 137, 43, "look_up", _, 0),
    ("getxattr", 191, 8, "look_up", _, 0),
    ("lgetxattr", 192, 9, "look_up", _, 0, _, _OF_LINK),
    ("listxattr", 194, 11, "look_up", _, 0),
    ("llistxattr", 195, 12, "look_up", _, 0, _, _OF_LINK),
    ("inotify_add_watch", 254, 27, "look_up", _, 1),
    ("getcwd", 79, 17, "working_folder"),
    ("getdents64", 217, 61, "list_folder"),
    ("mkdir", 83, _, "create", _, 0),
    ("mkdirat", 258, 34, "create", 0, 1),
    ("mknod", 133, _, "create", _, 0),
    ("mknodat", 259, 33, "create", 0, 1),
    ("symlink", 88, _, "create", _, 1),
    ("symlinkat", 266, 36, "create", 1, 2),
    ("unlink", 87, _, "remove", _, 0),
    ("unlinkat", 263, 35, "remove", 0, 1, 2),
    ("rmdir", 84, _, "remove", _, 0, _, AT_REMOVEDIR),
    ("rename", 82, _, "rename", _, 0),
    ("renameat", 264, 38, "rename", 0, 1),
    ("renameat2", 316, 276, "rename", 0, 1, 4),
    ("link", 86, _, "link", _, 0),
    ("linkat", 265, 37, "link", 0, 1, 4),
    ("bind", 49, 200, "socket_address"),
    ("connect", 42, 203, "socket_address"),
    ("chmod", 90, _, "set_attributes", _, 0),
    ("fchmod", 91, 52, "set_attributes", 0),
    ("fchmodat", 268, 53, "set_attributes", 0, 1),
    ("chown", 92, _, "set_attributes", _, 0),
    ("lchown", 94, _, "set_attributes", _, 0, _, _OF_LINK),
    ("fchown", 93, 55, "set_attributes", 0),
    ("fchownat", 260, 54, "set_attributes", 0, 1, 4),
    ("utime", 132, _, "set_attributes", _, 0),
    ("utimes", 235, _, "set_attributes", _, 0),
    ("futimesat", 261, _, "set_attributes", 0, 1),
    ("utimensat", 280, 88, "set_attributes", 0, 1, 3),
    ("setxattr", 188, 5, "set_attributes", _, 0),
    ("lsetxattr", 189, 6, "set_attributes", _, 0, _, _OF_LINK),
    ("fsetxattr", 190, 7, "set_attributes", 0),
    ("removexattr", 197, 14, "set_attributes", _, 0),
    ("lremovexattr", 198, 15, "set_attributes", _, 0, _, _OF_LINK),
    ("fremovexattr", 199, 16, "set_attributes", 0),
]]
# fmt: on
BY_NUMBER = {
    number: call for call in _CALLS if (number := getattr(call, MACHINE, None)) is not None
}

# Newer forms of the same calls, for which programs fall back on the older: io_uring_setup, openat2,
# fchmodat2, and those from setxattrat to file_setattr.
_ABSENT = [425, 437, 452, *range(463, 470)]
_CHATTR = [0x40086602, 0x401C5820]  # the ioctls FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR
_X32 = 1 << 30

# linux/filter.h and linux/seccomp.h
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_ALLOW, _TRACE, _FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
_ALL_THREADS, _AT_FULL_SPEED = 1, 4


def _instruction(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    """A jump skips that many instructions."""
    return struct.pack("HBBI", code, if_true, if_false, operand)


def _when(test: int, operand: int, *body: bytes) -> bytes:
    joined = b"".join(body)
    return _instruction(test, operand, 0, len(joined) // 8) + joined


def _filter() -> Iterator[bytes]:
    architecture, _, ioctl = _MACHINES[MACHINE]
    allow, trace = _instruction(_RETURN, _ALLOW), _instruction(_RETURN, _TRACE)
    absent = _instruction(_RETURN, _FAIL | errno.ENOSYS)
    yield _instruction(_LOAD, _ARCHITECTURE) + _instruction(_IF_EQUAL, architecture, 1) + absent
    yield _instruction(_LOAD, _NUMBER) + _when(_IF_ANY_BIT, _X32, absent)
    for number, call in BY_NUMBER.items():
        if call.handler == "stat" and call.flags is not None:  # the form that fstat() takes is free
            flags = _instruction(_LOAD, _ARGUMENTS + 8 * call.flags)
            yield _when(_IF_EQUAL, number, flags, _when(_IF_ANY_BIT, AT_EMPTY_PATH, allow), trace)
        else:
            yield _when(_IF_EQUAL, number, trace)
    yield from (_when(_IF_EQUAL, number, absent) for number in _ABSENT)
    refused = [_when(_IF_EQUAL, it, _instruction(_RETURN, _FAIL | errno.ENOTTY)) for it in _CHATTR]
    yield _when(_IF_EQUAL, ioctl, _instruction(_LOAD, _ARGUMENTS + 8), *refused)
    yield allow


def stop_for_tracer() -> None:
    """From now on these calls wait for the tracer, and fail if there is none."""
    code = ctypes.create_string_buffer(b"".join(_filter()))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    libc.call("syscall", _MACHINES[MACHINE][1], 1, _ALL_THREADS | _AT_FULL_SPEED, program)
