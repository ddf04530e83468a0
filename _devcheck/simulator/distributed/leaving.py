"""The end of a group or of a rank: its calls must finish, and the others must know."""

import sys
from collections.abc import Sequence

from _devcheck.support.console import say

from .. import native, process_life
from . import background, ordering
from .ordering import Schedule
from .watcher import watcher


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


def _before_exit(has_failed: bool, is_abrupt: bool) -> None:
    if is_abrupt and (has_failed or watcher.gives_up):
        watcher.leave(has_failed)
    else:
        leave(has_failed)


def install() -> None:
    process_life.before_exit.append(_before_exit)
    process_life.after_fork.extend([ordering.unfinished.clear, ordering.failed.clear])
