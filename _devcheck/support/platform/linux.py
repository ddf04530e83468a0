"""With /proc and prctl. Of a process that has ended, or is not ours, each answer is empty."""

import ctypes
import os
import re
import signal
import tempfile

CXX_FLAGS: tuple[str, ...] = ("-fno-plt",)
COMPILER_ADVICE = "on Debian: apt install g++"
NO_SIGPIPE: int = 0x4000  # MSG_NOSIGNAL
HELPER_NAME = "devcheck-files"  # of a dry run's helpers, as `ps` shows it
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _statistics(pid: int) -> list[str]:
    """Empty for a helper, which is no part of the program, whoever has adopted it."""
    name, _, rest = _read(pid, "stat").rpartition(")")
    return [] if name.endswith(f"({HELPER_NAME}") else rest.split()


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}


def parent_of(pid: int) -> int:
    fields = _statistics(pid)
    return int(fields[1]) if fields else 0


def is_running(pid: int) -> bool:
    return _statistics(pid)[:1] not in ([], ["Z"])


def is_python(pid: int) -> bool:
    return bool(re.search("/(lib)?python", _read(pid, "maps")))


def processor_seconds(pid: int) -> float:
    """With those of the children that it has waited for."""
    return sum(map(int, _statistics(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def command_of(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")[:-1]


def environment_of(pid: int) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in _read(pid, "environ").split("\0") if each)


def mapped_files(pid: int) -> str | None:
    """A text with the paths of its native libraries. None where the system does not tell."""
    text = _read(pid, "maps")
    return text if "[stack]" in text else ""  # or it ended while we read


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> bool:
    """Become the parent of the descendants that lose theirs. Returns whether the system can."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    return True


def shared_file(label: str, folder: str | None) -> tuple[int, str]:
    """A new file's descriptor, and a path by which others can open it while this process lives."""
    descriptor, path = tempfile.mkstemp(
        prefix=label, dir=folder
    )  # conda's Python has no os.memfd_create
    os.unlink(path)
    return descriptor, f"/proc/{os.getpid()}/fd/{descriptor}"
