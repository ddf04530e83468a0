"""The one owner of a simulated process's signals, forks and exit, over csrc/sim/platform/process.h.

A fault goes to our handler first, and then to faulthandler's. An interruption is noted, and then
goes to the program's handler.

After a fork, the child
1. has the native locks released and the native state reset;
2. starts a ledger of its own;
3. calls `after_fork`.

At its exit, and also at os._exit(), a process
1. records its findings;
2. calls `before_exit`, in which a rank waits for its collectives;
3. logs a status other than 0.
Under pytest, os._exit() and SIGTERM then wait until the watchdog has written the report.
"""

import atexit
import contextlib
import faulthandler  # noqa: F401  (so that it is patched now)
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from _devcheck.findings.record import Finding
from _devcheck.findings.text import render_finding
from _devcheck.session import events, spool
from _devcheck.support import platform
from _devcheck.support.console import say

from . import native
from .errors import reporter
from .patching import Patch

after_fork: list[Callable[[], None]] = []
before_exit: list[Callable[[bool, bool], None]] = []  # with has_failed, and whether by os._exit()
last_words: list[Callable[[], None]] = []  # called by die()
_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_has_failed_as_a_child = False


def record_fatal(finding: Finding) -> None:
    ledger = reporter.current().ledger
    ledger.add(finding, "ended")
    if not ledger.has_report:
        say(render_finding(finding))


def die_of(finding: Finding) -> NoReturn:
    record_fatal(finding)
    die()


def die(status: int = 1) -> NoReturn:
    reporter.current().flush()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError, AttributeError):
            stream.flush()
    for action in last_words:
        action()
    os._exit(status)


def _arrange_to_log_failure() -> None:
    """An error that was caught counts if its process then fails, whatever the parent does."""
    ledger = reporter.current().ledger
    if folder := ledger.session.spool:
        line = spool.encode(events.ExitFailed(process=ledger.process))
        native.log_if_exit_fails(os.fsencode(f"{folder}/{spool.LOG}"), line)


def _in_forked_child() -> None:
    global _has_failed_as_a_child
    _has_failed_as_a_child = False
    native.take_wait_counts()
    native.take_op_counts()
    reporter.current().ledger.reset()
    reporter.current().has_started_cuda = False
    _arrange_to_log_failure()
    for action in after_fork:
        action()


def _at_exit() -> None:
    reporter.current().flush()
    native.stop_watching_caught_errors()
    native.set_tracking(False)  # frames are about to be freed under daemon threads
    for action in before_exit:
        action(_has_failed_as_a_child or hasattr(sys, "last_value"), False)


def _exit_at_once(original: Any, status: int) -> None:
    try:
        reporter.current().flush()
        for action in before_exit:
            with contextlib.suppress(BaseException):
                action(status != 0, True)
        if status:
            reporter.current().ledger.record(events.ExitFailed())
        native.hand_over()
    finally:
        original(status)


def _exit_with_an_instance(original: Any, *status: object) -> None:
    """Python 3.11 would raise a bare number, which native.watch_exit_status() cannot see."""
    __tracebackhide__ = True
    raise SystemExit(*status)


def _run_as_a_child(original: Any, *args: Any, **kwargs: Any) -> Any:
    global _has_failed_as_a_child
    _has_failed_as_a_child = bool(status := original(*args, **kwargs))
    return status


def _change_faulthandler(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Ours stays in front, since faulthandler passes a fault on without its address."""
    native.stop_catching_host_access()
    try:
        return original(*args, **kwargs)
    finally:
        native.catch_host_access()


def watch_for_interruption() -> None:
    """For native.was_interrupted(). A program may catch Ctrl-C, and end as if it were done."""
    for number in _INTERRUPTIONS:
        native.watch_for_interruption(number)

    @Patch("signal:signal", "noticing that a run was interrupted").wrap
    def set_handler(original: Any, number: int, handler: Any) -> Any:
        previous = original(number, handler)
        if number in _INTERRUPTIONS:
            native.watch_for_interruption(number)
        return previous


def install() -> None:
    native.catch_host_access()
    native.watch_exit_status()
    _arrange_to_log_failure()
    for name in ("enable", "disable"):
        Patch(f"faulthandler:{name}", "explaining a host access").wrap(_change_faulthandler)
    Patch("os:_exit", "the findings of a forked child").wrap(_exit_at_once)
    Patch(
        "multiprocessing.process:BaseProcess._bootstrap", "telling other ranks of a failure"
    ).wrap(_run_as_a_child)
    if platform.IS_PORTABLE:
        Patch("sys:exit", "noticing that a child failed", order=-1).wrap(_exit_with_an_instance)
    os.register_at_fork(after_in_child=_in_forked_child)
    atexit.register(_at_exit)
