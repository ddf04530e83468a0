"""Having the kernel refuse writes, for this process and all that it starts."""

import contextlib
import ctypes
import errno
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import libc
from .plan import is_within

# linux/landlock.h. The calls have the same numbers on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = 0b1_1111_1111 << 4
_ALL_THREADS = 1 << 3

_PR_SET_NO_NEW_PRIVS = 38
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 32, 1 << 12, 1 << 14, 1 << 18
# A user namespace may not drop these.
_MOUNT_FLAGS = {"nosuid": 2, "nodev": 4, "noexec": 8, "nosymfollow": 256}


class Unavailable(Exception):
    """This machine cannot protect the files. The message says why."""


def landlock_version() -> int:
    """0 if the kernel has none, or a container hides it."""
    with contextlib.suppress(OSError):
        return libc.call("syscall", _CREATE_RULESET, None, 0, 1)
    return 0


def _devices() -> Iterator[str]:
    """With the nameless files in which pytest captures output, which /dev/stdout leads to."""
    for output in ("/dev/stdout", "/dev/stderr"):
        if os.path.isfile(output) and os.stat(output).st_nlink == 0:
            yield output
    yield from ("/dev/pts", "/dev/mqueue")
    yield from (str(each) for each in Path("/dev").iterdir() if each.is_char_device())


def _use_landlock(version: int, writable: Sequence[str]) -> None:
    of_files = _WRITE_FILE | _TRUNCATE * (version >= 3)
    of_folders = of_files | _MAKE_AND_REMOVE | _REFER * (version >= 2)
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", of_folders), 8, 0)
    for path in filter(os.path.exists, [*writable, *_devices()]):
        place = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", of_folders if os.path.isdir(path) else of_files, place)
        try:
            libc.call("syscall", _ADD_RULE, ruleset, 1, rule, 0)
        except OSError as error:  # a pipe or a memfd needs no rule, and takes none
            if error.errno != errno.EBADFD:
                raise
        os.close(place)
    libc.call("syscall", _RESTRICT_SELF, ruleset, _ALL_THREADS * (version >= 8))
    os.close(ruleset)


def _mounts() -> Iterator[tuple[str, int]]:
    """Each mount point, with its flags."""
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point, options = line.split()[4:6]
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point)
        flags = sum(_MOUNT_FLAGS.get(each, 0) for each in options.decode().split(","))
        yield os.fsdecode(point), flags


def _use_read_only_mounts(writable: Sequence[str]) -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        libc.call("unshare", _CLONE_NEWNS)
    except PermissionError:
        libc.call("unshare", _CLONE_NEWNS | _CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    libc.call("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)
    for path in map(os.fsencode, writable):
        libc.call("mount", path, path, None, _MS_BIND | _MS_REC, None)
    for point, flags in list(_mounts()):
        if not any(is_within(point, each) for each in writable):
            flags |= _MS_REMOUNT | _MS_BIND | _MS_RDONLY
            try:
                libc.call("mount", None, os.fsencode(point), None, flags, None)
            except OSError as error:  # these three mean that no path leads to it
                if error.errno not in (errno.ENOENT, errno.EACCES, errno.EINVAL):
                    raise
    os.chdir(os.getcwd())  # which may now be on another mount
    if user != 0:  # the tracer starts without the namespace's capabilities, and may have no fewer
        header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
        libc.call("capset", header, bytes(24))


def confine(writable: Sequence[str]) -> bool:
    """Returns whether it took read-only mounts. Raises Unavailable."""
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1)
    version = landlock_version()
    try:
        _use_landlock(version, writable) if version else _use_read_only_mounts(writable)
    except OSError as error:
        cause = "Landlock failed" if version else "it has no Landlock, and refuses a namespace"
        raise Unavailable(f"{cause} ({error.strerror})") from error
    return not version
