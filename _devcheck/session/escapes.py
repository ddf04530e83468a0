"""Noticing descendants that use torch outside the simulator, by looking at them now and then."""

import json
import os
import re
import shlex
import sys
import time

from _devcheck.support import platform

from . import spool
from .events import Escaped
from .session import CHILD_SITE, VARIABLE

# Importing torch takes several times as long, so no process that does is missed.
SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_FOR_STRAGGLERS = 2
_TORCH = "/libtorch_python"


def _describe(pid: int) -> str:
    program, *arguments = platform.command_of(pid) or ["python"]
    text = shlex.join([os.path.basename(program), *filter(None, arguments)])  # Ray pads its title
    return f"`{text[:80]}{'...' * (len(text) > 80)}`"


def _has_loaded_torch(pid: int) -> bool:
    """Itself. Between fork and exec, any child shows its parent's libraries and environment."""
    parent = platform.parent_of(pid)
    is_fork = all(it(pid) == it(parent) for it in (platform.command_of, platform.environment_of))
    if is_fork and _TORCH in (platform.mapped_files(parent) or ""):
        return False
    return _TORCH in (platform.mapped_files(pid) or "")  # read last, so after any exec


class Lookout:
    def __init__(self, ancestor: int, folder: str) -> None:
        self._folder = folder
        self._seen = platform.all_pids()
        self._descendants = {ancestor}
        self._settled = {ancestor}
        self._ancestors_command = platform.command_of(ancestor)

    @property
    def descendants(self) -> set[int]:
        """As of the last look."""
        return self._descendants - {os.getpid()}

    def _has_our_session(self, pid: int) -> bool:
        return json.dumps(self._folder) in platform.environment_of(pid).get(VARIABLE, "")

    def _update(self) -> None:
        alive = platform.all_pids()
        parents = {pid: platform.parent_of(pid) for pid in alive - self._seen}
        self._seen = alive
        if platform.IS_PORTABLE:  # where an orphan does not become our child
            self._descendants |= set(filter(self._has_our_session, parents))
        while new := {pid for pid, parent in parents.items() if parent in self._descendants}:
            self._descendants |= new
            parents = {pid: parent for pid, parent in parents.items() if pid not in new}
        self._descendants &= alive
        self._settled &= alive

    def _obstacle(self, pid: int) -> tuple[str, str] | None:
        """What keeps sitecustomize from starting the simulator there, and the remedy."""
        environment = platform.environment_of(pid)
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
        for word in platform.command_of(pid)[1:]:
            if not word.startswith("-") or word in ("-c", "-m"):
                break
            if re.match(r"-[a-zA-Z]*[EIS]", word) and word[1] not in "WXcm":
                return f"it ignores PYTHONPATH under {word}", f"drop {word}, or {install}"
        return None

    def _is_a_new_python(self, pid: int) -> bool:
        """Not a fork, which is simulated if its parent is, whatever environment it shows."""
        forked = [[], self._ancestors_command, platform.command_of(platform.parent_of(pid))]
        return platform.command_of(pid) not in forked and platform.is_python(pid)

    def look(self) -> None:
        self._update()
        for pid in self._descendants - self._settled:
            if not (obstacle := self._obstacle(pid)):
                continue
            files, (cause, hint) = platform.mapped_files(pid), obstacle
            if not (self._is_a_new_python(pid) if files is None else _has_loaded_torch(pid)):
                continue
            self._settled.add(pid)
            if "/devcheck_sim" not in (files or ""):
                # It may yet join through torch's own entry point, which cancels this.
                deed = "used" if files else "may have used"
                message = f"{_describe(pid)} {deed} torch outside the simulator, because {cause}"
                spool.append(self._folder, Escaped(pid, message, hint))

    def survivors(self) -> list[int]:
        self._update()
        return list(filter(platform.is_running, self.descendants))

    def wait_for_stragglers(self) -> None:
        """Note the Pythons that outlive the program, since the report cannot wait."""
        deadline = time.monotonic() + _SECONDS_FOR_STRAGGLERS
        while (running := self.survivors()) and time.monotonic() < deadline:
            time.sleep(0.02)
        for pid in filter(platform.is_python, running):
            message = f"{_describe(pid)} was still running when the program ended"
            hint = "wait for it, so that its findings reach the report"
            spool.append(self._folder, Escaped(None, message, hint))
