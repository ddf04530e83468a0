"""The log in which a session's processes record what happens, as one line of JSON an event.

Appending costs the same however long the log is, and a process that crashes loses nothing that it
has written.
"""

import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from .events import TYPES, Event

LOG = "events"
PROGRAMS = "bin"  # the folder that leads the session's PATH
NVIDIA_SMI = (sys.executable, "-P", "-m", "_devcheck.session.machine.nvidia_smi")
# A process that cannot write removes this file, which takes neither space nor a descriptor.
_INTACT = "intact"


def encode(*events: Event) -> bytes:
    return "".join(json.dumps([type(it).__name__, vars(it)]) + "\n" for it in events).encode()


def append(folder: str, *events: Event) -> bool:
    """Returns whether it worked. If not, the session's owner learns that something is missing."""
    data = encode(*events)
    with contextlib.suppress(OSError, ValueError):
        # Opened each time, since the program may close our descriptor and get its number again.
        log = os.open(f"{folder}/{LOG}", os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(log, data) == len(data):
                return True
        finally:
            os.close(log)
    with contextlib.suppress(OSError, ValueError):
        os.unlink(f"{folder}/{_INTACT}")
    return False


def _decode(data: bytes) -> list[Event]:
    events = []
    for line in data.split(b"\n")[:-1]:
        with contextlib.suppress(ValueError):  # what a failed write left, which is on record
            name, fields = json.loads(line)
            events.append(TYPES[name](**fields))
    return events


def peek(folder: str, start: int = 0) -> tuple[list[Event], int]:
    """For a process that is not the owner: the events from an offset on, and where they end."""
    with contextlib.suppress(OSError, ValueError), open(f"{folder}/{LOG}", "rb") as log:
        log.seek(start)
        data = log.read()
        return _decode(data), start + data.rfind(b"\n") + 1
    return [], start


class Spool:
    """The owner's end. It holds the log open, so that it outlasts the removal of its folder."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._log = os.open(f"{folder}/{LOG}", os.O_RDONLY)

    @classmethod
    def create(cls) -> "Spool":
        folder = os.path.abspath(tempfile.mkdtemp(prefix="devcheck-"))
        for name in (LOG, _INTACT):
            os.close(os.open(f"{folder}/{name}", os.O_CREAT | os.O_WRONLY, 0o600))
        os.mkdir(f"{folder}/{PROGRAMS}")
        launcher = Path(folder, PROGRAMS, "nvidia-smi")
        command = shlex.join(NVIDIA_SMI)
        launcher.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
        launcher.chmod(0o700)
        return cls(folder)

    def read(self) -> list[Event]:
        with open(self._log, "rb", closefd=False) as log:
            log.seek(0)
            return _decode(log.read())

    def losses(self) -> tuple[str, ...]:
        """Why events may be missing."""
        if not os.path.exists(f"{self.folder}/{LOG}"):
            return (f"the folder of this run's findings, {self.folder}, was removed while it ran",)
        if not os.path.exists(f"{self.folder}/{_INTACT}"):
            return (f"a process could not record its findings in {self.folder}; is the disk full?",)
        return ()

    def remove(self) -> None:
        os.close(self._log)
        shutil.rmtree(self.folder, ignore_errors=True)
