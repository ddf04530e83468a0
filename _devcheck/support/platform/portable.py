"""With POSIX and psutil alone, for macOS. linux.py says what each name means."""

import atexit
import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

CXX_FLAGS: tuple[str, ...] = ("-DDEVCHECK_PORTABLE",)
COMPILER_ADVICE = "on macOS: xcode-select --install"
NO_SIGPIPE: int = 0  # Python ignores that signal, unless the program says otherwise
_Answer = TypeVar("_Answer")


def _ask(pid: int, question: Callable[[Any], _Answer], otherwise: _Answer) -> _Answer:
    import psutil  # late, since setup.py imports this module before psutil is installed

    with contextlib.suppress(psutil.Error):
        return question(psutil.Process(pid))
    return otherwise


def all_pids() -> set[int]:
    import psutil

    return set(psutil.pids())


def parent_of(pid: int) -> int:
    return _ask(pid, lambda process: process.ppid(), 0)


def is_running(pid: int) -> bool:
    return _ask(pid, lambda process: process.status() != "zombie", False)


def is_python(pid: int) -> bool:
    return os.path.basename(_ask(pid, lambda it: it.exe(), "")).lower().startswith("python")


def processor_seconds(pid: int) -> float:
    return _ask(pid, lambda process: sum(process.cpu_times()[:4]), 0.0)


def command_of(pid: int) -> list[str]:
    return _ask(pid, lambda process: process.cmdline(), [])


def environment_of(pid: int) -> dict[str, str]:
    return _ask(pid, lambda process: process.environ(), {})


def mapped_files(pid: int) -> str | None:
    return None


def usable_cores() -> int:
    return os.cpu_count() or 1


def die_with_parent() -> None:
    """The supervisor's witness sees to it."""


def adopt_orphans() -> bool:
    return False


def shared_file(label: str, folder: str | None) -> tuple[int, str]:
    descriptor, path = tempfile.mkstemp(prefix=label, dir=folder)
    if folder is None:  # a session's folder is removed with all that it holds
        atexit.register(Path(path).unlink, missing_ok=True)
    return descriptor, path
