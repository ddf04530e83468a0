"""Noticing descendants that use torch outside the simulator, by looking at /proc now and then."""

import json
import os
import re
import shlex
import sys
import time

from _devcheck.support.processes import all_pids, parent_of, read

from . import spool
from .session import CHILD_SITE, VARIABLE

# Importing torch takes several times as long, so no process that does is missed.
SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_FOR_STRAGGLERS = 2
_TORCH = "/libtorch_python"


def _command(pid: int) -> list[str]:
    return read(pid, "cmdline").split("\0")[:-1] or ["python"]


def _describe(command: list[str]) -> str:
    text = shlex.join([os.path.basename(command[0]), *command[1:]])
    return f"`{text[:80]}{'...' * (len(text) > 80)}`"


def _mappings(pid: int) -> str:
    text = read(pid, "maps")
    return text if "[stack]" in text else ""  # or it ended while we read


class Lookout:
    def __init__(self, ancestor: int, folder: str) -> None:
        self._folder = folder
        self._seen = all_pids()
        self._descendants = {ancestor}
        self._settled = {ancestor}

    @property
    def descendants(self) -> set[int]:
        """As of the last look."""
        return self._descendants - {os.getpid()}

    def _update(self) -> None:
        alive = all_pids()
        parents = {pid: parent_of(pid) for pid in alive - self._seen}
        self._seen = alive
        while new := {pid for pid, parent in parents.items() if parent in self._descendants}:
            self._descendants |= new
            parents = {pid: parent for pid, parent in parents.items() if pid not in new}
        self._descendants &= alive
        self._settled &= alive

    def _obstacle(self, pid: int, command: list[str]) -> tuple[str, str] | None:
        """What keeps sitecustomize from starting the simulator there, and the remedy."""
        environment = dict(each.partition("=")[::2] for each in read(pid, "environ").split("\0"))
        if VARIABLE not in environment:
            return (
                f"its environment lacks {VARIABLE}",
                "start it with this environment, as in env={**os.environ, ...}",
            )
        if json.dumps(self._folder) not in environment[VARIABLE]:
            return None  # it stays out on purpose, or has a session of its own
        install = f"install torch-devcheck for that Python, as it is for {sys.executable}"
        if CHILD_SITE not in environment.get("PYTHONPATH", ""):
            return "its PYTHONPATH was replaced", f"add to PYTHONPATH instead, or {install}"
        for word in command[1:]:
            if not word.startswith("-") or word in ("-c", "-m"):
                break
            if re.match(r"-[a-zA-Z]*[EIS]", word) and word[1] not in "WXcm":
                return f"it ignores PYTHONPATH under {word}", f"drop {word}, or {install}"
        return None

    def look(self) -> None:
        self._update()
        for pid in self._descendants - self._settled:
            obstacle = self._obstacle(pid, command := _command(pid))
            if obstacle and _TORCH in (mappings := _mappings(pid)):
                self._settled.add(pid)
                if "/devcheck_sim" not in mappings:
                    # It may yet join through torch's own entry point, which cancels this.
                    problem = f"used torch outside the simulator, because {obstacle[0]}"
                    self._record(pid, f"{_describe(command)} {problem}", obstacle[1])

    def wait_for_stragglers(self) -> None:
        """Note the Pythons that outlive the program, since the report cannot wait."""

        def survivors() -> list[int]:
            self._update()
            return [pid for pid in self.descendants if _mappings(pid)]  # a zombie has none

        deadline = time.monotonic() + _SECONDS_FOR_STRAGGLERS
        while (running := survivors()) and time.monotonic() < deadline:
            time.sleep(0.02)
        for pid in running:
            if re.search("/(lib)?python", _mappings(pid)):
                message = f"{_describe(_command(pid))} was still running when the program ended"
                self._record(None, message, "wait for it, so that its findings reach the report")

    def _record(self, pid: int | None, message: str, hint: str) -> None:
        spool.append(
            self._folder, {"event": "escape", "pid": pid, "message": message, "hint": hint}
        )
