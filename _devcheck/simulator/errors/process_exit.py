"""The ways in which a process ends, and getting its findings and its status out before it does."""

import atexit
import contextlib
import faulthandler
import os
import sys
from typing import Any, NoReturn

from _devcheck.findings.record import Finding
from _devcheck.findings.text import render_finding
from _devcheck.session import spool
from _devcheck.support.console import say

from .. import native
from ..patching import wrap
from . import reporter


def die_of(finding: Finding) -> NoReturn:
    record_fatal(finding)
    die()


def record_fatal(finding: Finding) -> None:
    ledger = reporter.current().ledger
    ledger.add(finding, "ended")
    if not ledger.has_report:
        say(render_finding(finding))


def die(status: int = 1) -> NoReturn:
    active = reporter.current()
    active.flush()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError, AttributeError):
            stream.flush()
    active.last_words()
    os._exit(status)


def _arrange_to_log_failure() -> None:
    """An error that was caught counts if its process then fails, whatever the parent does."""
    ledger = reporter.current().ledger
    if folder := ledger.session.spool:
        line = spool.encode({"event": "exit-failed", "process": ledger.process})
        native.log_if_exit_fails(os.fsencode(f"{folder}/{spool.LOG}"), line)


def _after_fork() -> None:
    native.take_wait_counts()
    native.take_passage_counts()
    reporter.current().ledger.reset()
    reporter.current().has_started_cuda = False
    _arrange_to_log_failure()


def _at_exit() -> None:
    reporter.current().flush()
    native.stop_watching_caught_errors()
    native.set_tracking(False)  # frames are about to be freed under daemon threads


def install() -> None:
    native.catch_host_access()
    _arrange_to_log_failure()

    # Ours stays in front, since faulthandler passes a fault on without its address.
    for name in ("enable", "disable"):

        @wrap(faulthandler, name)
        def change(original: Any, *args: Any, **kwargs: Any) -> Any:
            native.stop_catching_host_access()
            try:
                return original(*args, **kwargs)
            finally:
                native.catch_host_access()

    # How a forked multiprocessing child ends, among others. It skips atexit.
    @wrap(os, "_exit")
    def exit_at_once(original: Any, status: int) -> None:
        try:
            reporter.current().flush()
            if status:
                reporter.current().ledger.record("exit-failed")
            native.hand_over()  # if this is pytest, its deputy writes the report first
        finally:
            original(status)

    os.register_at_fork(after_in_child=_after_fork)
    atexit.register(_at_exit)
