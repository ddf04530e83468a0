"""The owner's side of a dry run: starting its protection, and ending it."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from _devcheck.session.session import Session
from _devcheck.session.values import SettingError
from _devcheck.support import platform

from . import confinement, kept, libc, system_calls, trackers
from .plan import Plan, requests_in

_PR_SET_PTRACER = 0x59616D61


def _cannot_start(cause: object) -> SettingError:
    return SettingError(
        f"a dry run cannot protect your files on this system, because {cause}; run it on a copy of "
        "them with --writable /, which turns the protection off"
    )


def _start_helper(plan: Plan, name: str, stdout: int) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        subprocess.run(
            plan.command(name), stdin=theirs.fileno(), stdout=stdout, stderr=subprocess.DEVNULL
        )
    return ours


class Protection:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        tracer_has_ended, self._tracer_lives = os.pipe()
        self._janitor = _start_helper(plan, "janitor", tracer_has_ended)
        os.close(tracer_has_ended)
        os.register_at_fork(after_in_child=self._janitor.close)

    @classmethod
    def prepare(cls, session: Session, reports: Sequence[str] = ()) -> "Protection | None":
        """None if this session needs none of its own. Raises SettingError.

        `reports` are those that the protected process writes itself.
        """
        settings = session.settings
        kept.request(*settings.report_files)
        if not settings.is_dry_run:
            return None
        trackers.turn_off_uploads()
        named = list(map(os.path.realpath, [*settings.writable, *reports]))
        if "/" in named or kept.enclosing_scratch():
            return None
        if platform.IS_PORTABLE:
            raise _cannot_start("only Linux has the means")
        if not system_calls.IS_KNOWN_MACHINE:
            raise _cannot_start(f"its processor is {system_calls.MACHINE}")
        assert session.spool is not None
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="devcheck-files-"))
        plan = Plan(scratch, os.path.realpath(session.spool), [*named, *kept.by_default()])
        os.mkdir(plan.upper)
        Path(requests_in(scratch)).touch()
        return cls(plan)

    def enter(self) -> None:
        """Protect the files from this process and its children, for good. Raises SettingError."""
        try:
            has_mounts = confinement.confine(self._plan.writable)
        except confinement.Unavailable as error:
            raise _cannot_start(error) from error
        plan = self._plan._replace(has_read_only_mounts=has_mounts)
        with _start_helper(plan, "tracer", self._tracer_lives) as tracer:
            if not (pid := tracer.recv(32)):
                raise _cannot_start("its helper process did not start")
            with contextlib.suppress(OSError):  # only Yama asks for this
                libc.prctl(_PR_SET_PTRACER, int(pid))
            tracer.sendall(b"%d" % os.getpid())
            if (answer := tracer.recv(256)) != b".":
                raise _cannot_start(f"ptrace is forbidden, or in use ({answer.decode()})")
        try:
            system_calls.stop_for_tracer()
        except OSError as error:
            raise _cannot_start(f"seccomp is missing ({error.strerror})") from error

    def finish(self) -> tuple[str, ...]:
        """Put what is kept in its place. Returns a message for each failure."""
        os.close(self._tracer_lives)
        with contextlib.suppress(OSError, ValueError), self._janitor as janitor:
            janitor.send(b".", platform.NO_SIGPIPE)
            return tuple(json.load(janitor.makefile("rb")))
        return (f"the process that keeps the dry run's files in {self._plan.scratch} was killed",)
