"""Following a program's steps: to tell what grows with them, and for --steps."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.spawn import ProcessContext
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torch.utils.weak import WeakIdKeyDictionary

from _devcheck.session.settings import Settings

from .. import autograd, native
from ..checkpoints.record import record
from ..distributed.watcher import watcher
from ..errors import process_exit, reporter
from ..patching import assign, wrap
from . import census

Optimizer = torch.optim.Optimizer


def _subject(optimizer: Optimizer) -> Any:
    """What its steps are counted for. A program may make a new optimizer for each."""
    return next((it for group in optimizer.param_groups for it in group["params"]), optimizer)


class _Limit:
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
        record.is_cut_short = True  # an exit handler would save a model that is hardly trained
        # SystemExit lets the program close its files, but may be swallowed or end a mere thread.
        if self._has_stopped or threading.current_thread() is not threading.main_thread():
            process_exit.die(0)
        self._has_stopped = True
        raise SystemExit(0)


def _is_in_a_test() -> bool:
    return "PYTEST_CURRENT_TEST" in os.environ and "_pytest" in sys.modules


def _watched(step: Callable[..., Any], limit: _Limit | None, takes_census: bool) -> Any:
    @functools.wraps(step)
    def watched(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        is_nested = native.set_in_optimizer(True)
        try:
            if limit:
                limit.before_step(optimizer, not is_nested)
            result = step(optimizer, *args, **kwargs)
        finally:
            native.set_in_optimizer(is_nested)
            if takes_census:
                census.after_step(optimizer)
        if limit and not is_nested:
            limit.after_outermost_step()
        return result

    return watched


def _watch_limit(limit: _Limit) -> None:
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


def install(settings: Settings) -> None:
    autograd.after_backward.append(native.next_step)

    @wrap(_BaseDataLoaderIter, "__next__")
    def next_batch(original: Any, batches: Any) -> Any:
        __tracebackhide__ = True
        native.next_step()
        return original(batches)

    limit = _Limit(settings.steps) if settings.steps else None
    if limit:
        _watch_limit(limit)
    if limit or settings.reports_memory:
        hook = Optimizer.profile_hook_step
        assign(
            Optimizer,
            profile_hook_step=staticmethod(
                lambda step: _watched(hook(step), limit, settings.reports_memory)
            ),
        )
