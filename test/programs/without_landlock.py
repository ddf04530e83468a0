"""Runs a command as on a kernel that has no Landlock."""

import ctypes
import errno
import os
import struct
import sys

libc = ctypes.CDLL(None)
# Load the call's number; if it is landlock_create_ruleset, fail; allow the rest.
steps = [
    (0x20, 0, 0, 0),
    (0x15, 0, 1, 444),
    (6, 0, 0, 0x50000 | errno.ENOSYS),
    (6, 0, 0, 0x7FFF0000),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
