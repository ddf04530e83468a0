"""The one process of a dry run that is not confined.

It moves what is to be kept out of the scratch folder, and removes the rest, however the run ends.
"""

import contextlib
import json
import os
import select
import shutil
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

from .plan import PLACEHOLDER, Plan, become_helper, requests_in

_SECONDS_FOR_THE_TRACER = 0.2


def _move_out(source: str, target: str) -> None:
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        os.makedirs(target, exist_ok=True)
        for name in os.listdir(source):
            _move_out(f"{source}/{name}", f"{target}/{name}")
    elif stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and not mode & PLACEHOLDER):
        os.makedirs(folder := os.path.dirname(target), exist_ok=True)
        temporary = f"{folder}/.devcheck-{os.urandom(6).hex()}.tmp"
        try:
            shutil.move(source, temporary)
            os.replace(temporary, target)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _keep(plan: Plan) -> Iterator[str]:
    """Yields a message for each path that could not be kept."""
    requested = os.fsdecode(Path(requests_in(plan.scratch)).read_bytes()).split("\0")[:-1]
    for path in [*plan.kept, *requested]:
        source = plan.upper + path
        # A link that the program has put on the way could lead to anything.
        is_direct = os.path.realpath(folder := os.path.dirname(source)) == folder
        try:
            if is_direct and os.path.lexists(source):
                _move_out(source, path)
        except OSError as error:
            yield f"cannot keep {path}: {error.strerror}"


def _remove(folder: str) -> None:
    for parent, names, _ in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            if not os.path.islink(path):
                os.chmod(path, 0o700)  # the program may have made it read-only
    shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    """Standard input is the owner's socket, and output a pipe that the tracer holds open."""
    plan, owner = become_helper(), socket.socket(fileno=0)
    with contextlib.suppress(OSError):
        if owner.recv(1):
            owner.sendall(json.dumps(list(_keep(plan))).encode())
    # The owner waits for the end of our answer, but not for a process that outlives the program.
    if not select.select([1], [], [], _SECONDS_FOR_THE_TRACER)[0]:
        owner.close()
        os.read(1, 1)
    try:
        list(_keep(plan))
    finally:
        _remove(plan.scratch)
