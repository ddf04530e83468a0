"""Where a rank shows the other ranks on its machine what it is waiting for.

Its readers hold the file open, so it outlasts its rank. It does not depend on gloo or the store,
which may be what is stuck.
"""

import contextlib
import fcntl
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

from _devcheck.support import platform

State = dict[str, Any]


class StatusFile:
    def __init__(self, name: str, descriptor: int, path: str) -> None:
        self.name, self._descriptor, self.path = name, descriptor, path
        self._text = b""
        self._state: State = {}

    @classmethod
    def create(cls, folder: str | None) -> "StatusFile":
        name = uuid.uuid4().hex
        return cls(name, *platform.shared_file(name, folder))

    @classmethod
    def open(cls, name: str, path: str) -> "StatusFile | None":
        """None for a rank on another machine."""
        with contextlib.suppress(OSError):
            if name in os.path.realpath(path):
                return cls(name, os.open(path, os.O_RDWR), path)
        return None

    def write(self, state: State) -> None:
        text = json.dumps(state).encode()
        if text != self._text:
            self._text = text
            os.pwrite(self._descriptor, b"%08x%s\n" % (zlib.crc32(text), text), 0)

    def read(self) -> State:
        """The last state that was read whole; empty before the first."""
        data = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        checksum, text = data[:8], data[8:].partition(b"\n")[0]
        if text != self._text and checksum == b"%08x" % zlib.crc32(text):
            self._text, self._state = text, json.loads(text)
        return self._state

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
