"""What Linux tells of other processes."""

import os

HELPER_NAME = "devcheck-files"  # of a dry run's helpers, as `ps` shows it


def read(pid: int, name: str) -> str:
    """A file of /proc. Empty if the process has ended, or is not ours to read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _statistics(pid: int) -> list[str]:
    """Empty for a helper, which is no part of the program, whoever has adopted it."""
    name, _, rest = read(pid, "stat").rpartition(")")
    return [] if name.endswith(f"({HELPER_NAME}") else rest.split()


def parent_of(pid: int) -> int:
    fields = _statistics(pid)
    return int(fields[1]) if fields else 0


def is_running(pid: int) -> bool:
    return _statistics(pid)[:1] not in ([], ["Z"])


def processor_seconds(pid: int) -> float:
    """With those of the children that it has waited for."""
    return sum(map(int, _statistics(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}


def ancestors(pid: int) -> list[int]:
    return [parent, *ancestors(parent)] if (parent := parent_of(pid)) else []


def pid_in(process: str) -> int:
    """Of a process as a session's log names it."""
    return int(process.partition("-")[0])
