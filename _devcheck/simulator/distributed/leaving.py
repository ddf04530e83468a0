"""The end of a group or of a rank: its calls must finish, and the others must know."""

import atexit
import contextlib
import multiprocessing.process
import os
import sys
from collections.abc import Sequence
from typing import Any

from _devcheck.support.console import say

from .. import native
from ..patching import wrap
from . import background, ordering
from .ordering import Schedule
from .watcher import watcher

_child_statuses: list[int] = []


def close(groups: Sequence[tuple[str, Schedule]]) -> None:
    """By the names of their communicators."""
    if sys.exception() is None:  # or else that error is the story
        for name, _ in groups:
            watcher.close(name)
        for _, schedule in groups:
            schedule.wait()


def deliver_sends(groups: Sequence[str] | None) -> None:
    background.drain(lambda: sys.exception() is None and watcher.is_anyone_using(groups))


def leave(has_failed: bool) -> None:
    watcher.leave(has_failed)
    if not has_failed:
        unseen = [flight for flight in ordering.failed if not flight.has_raised]
        for flight in [*unseen, *ordering.unfinished.copy().values()]:
            try:
                flight.wait(True)
            except RuntimeError as error:  # for which NCCL's watchdog ends the process
                say(f"devcheck: {error}")
                native.fail_at_exit()
                break
        deliver_sends(None)
        if watcher.is_cut_short:
            watcher.wait_for_running_peers()
    else:
        background.drain(lambda: False, patience=1)
    watcher.stop()


def _forget() -> None:
    for table in (ordering.unfinished, ordering.failed, _child_statuses):
        table.clear()


def install() -> None:
    @wrap(multiprocessing.process.BaseProcess, "_bootstrap")
    def in_child(original: Any, *args: Any, **kwargs: Any) -> Any:
        _child_statuses.append(status := original(*args, **kwargs))
        return status

    # How a forked child ends.
    @wrap(os, "_exit")
    def exit_at_once(original: Any, status: int) -> None:
        with contextlib.suppress(BaseException):
            leave(False) if status == 0 and not watcher.gives_up else watcher.leave(status != 0)
        original(status)

    atexit.register(lambda: leave(any(_child_statuses) or hasattr(sys, "last_value")))
    os.register_at_fork(after_in_child=_forget)
