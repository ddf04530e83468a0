"""--steps: ending the run after a number of optimizer steps."""

import os
import sys
import threading
from typing import Any

import torch
from torch.multiprocessing.spawn import ProcessContext
from torch.utils.weak import WeakIdKeyDictionary

from .distributed.watcher import watcher
from .errors import process_exit, reporter
from .patching import wrap

Optimizer = torch.optim.Optimizer


def _subject(optimizer: Optimizer) -> Any:
    """What its steps are counted for. A program may make a new optimizer for each."""
    return next((it for group in optimizer.param_groups for it in group["params"]), optimizer)


class Limit:
    """Each optimizer gets its steps, so that both halves of a GAN are seen."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._taken: Any = WeakIdKeyDictionary()
        self._stepping: Any = WeakIdKeyDictionary()  # one, and those that it wraps
        self._has_stopped = False

    def watch(self, optimizer: Optimizer) -> None:
        self._taken.setdefault(_subject(optimizer), 0)

    def before_step(self, optimizer: Optimizer, is_outermost: bool) -> None:
        if is_outermost and self._taken.get(_subject(optimizer), 0) >= self._steps:
            ledger = reporter.current().ledger
            if not self._has_stopped and not _is_in_a_test():
                ledger.notify("another optimizer had taken fewer steps; raise --steps to see it")
                ledger.record("partial")
            self.stop()
        self._stepping[_subject(optimizer)] = True

    def after_outermost_step(self) -> None:
        for subject in list(self._stepping):
            self._taken[subject] = self._taken.get(subject, 0) + 1
        self._stepping.clear()
        if min(self._taken.values()) >= self._steps:
            self.stop()

    def stop(self) -> None:
        if _is_in_a_test():  # it would take the other tests, and their failures, with it
            return
        ledger, count = reporter.current().ledger, self._steps
        ledger.notify(f"--steps ended the run after {count:,} optimizer step{'s' * (count > 1)}")
        if count == 1:
            ledger.notify("a second step usually needs more memory, for the optimizer's state")
        ledger.record("stopped")
        watcher.cut_short()
        # SystemExit lets the program close its files, but may be swallowed or end a mere thread.
        if self._has_stopped or threading.current_thread() is not threading.main_thread():
            process_exit.die(0)
        self._has_stopped = True
        raise SystemExit(0)


def _is_in_a_test() -> bool:
    return "PYTEST_CURRENT_TEST" in os.environ and "_pytest" in sys.modules


def install(steps: int) -> Limit:
    limit = Limit(steps)

    @wrap(Optimizer, "__init__")
    def initialise(original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(optimizer, *args, **kwargs)
        limit.watch(optimizer)

    # What follows the ranks' work would look for its results.
    @wrap(ProcessContext, "join")
    def join(original: Any, context: ProcessContext, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if are_done := original(context, *args, **kwargs):
            events = reporter.current().ledger.events_so_far("stopped")
            stopped = {each["process"].partition("-")[0] for each in events}
            if stopped & set(map(str, context.pids())):
                limit.stop()
        return are_done

    return limit
