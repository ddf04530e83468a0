"""What the helper processes of a dry run are told, and how they are started."""

import json
import os
import signal
import stat
import sys
from typing import NamedTuple

from _devcheck.support.platform.linux import HELPER_NAME

from . import libc

_PR_SET_NAME = 15
# A link that only the tracer answers for. It leads to the scratch folder.
MARKER = "/proc/devcheck-dry-run"
# The mode bit of an empty file that stands for a real one, and must never replace it.
PLACEHOLDER = stat.S_ISVTX


class Plan(NamedTuple):
    scratch: str
    spool: str
    kept: list[str]  # without symbolic links; they need not exist
    has_read_only_mounts: bool = False

    @property
    def upper(self) -> str:
        """What the program writes to a path lies at that path below this folder."""
        return f"{self.scratch}/files"

    @property
    def writable(self) -> list[str]:
        """What the kernel lets the program change."""
        return [*filter(os.path.exists, self.kept), self.scratch, self.spool, "/proc"]

    def command(self, helper: str) -> list[str]:
        start = (
            "import sys; sys.path.append(sys.argv[1]); "
            f"from _devcheck.dry_run import {helper}; {helper}.main()"
        )
        packages = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        return [sys.executable, "-I", "-S", "-B", "-c", start, packages, json.dumps(self)]


def requests_in(scratch: str) -> str:
    """The file in which processes name more paths to keep, each followed by a null."""
    return f"{scratch}/keep"


def become_helper() -> Plan:
    """Leave the program's process tree and group, so that no signal meant for it ends us."""
    libc.prctl(_PR_SET_NAME, HELPER_NAME.encode())
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    return Plan(*json.loads(sys.argv[2]))


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
