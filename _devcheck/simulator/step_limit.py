"""--steps: ending this process after a number of optimizer steps."""

import collections
import dataclasses
import os
import signal
import sys
import threading
import traceback
import weakref
import zlib
from typing import Any

import torch

from _devcheck.session import events
from _devcheck.support import platform

from . import autograd, native, process_life
from .distributed import leaving
from .distributed.watcher import watcher
from .errors import reporter
from .memory.growth import Growth
from .patching import Patch

Optimizer = torch.optim.Optimizer
# Then the process ends all the same, since a thread or a `finally` may wait for later steps.
_SECONDS_TO_CLEAN_UP = 5
_POOLS = ("multiprocessing.pool", "concurrent.futures.process", "loky.process_executor")


def _subject(optimizer: Optimizer) -> int:
    """What its steps are counted for, since a program may make a new optimizer for each.

    By id: a weak reference to a parameter would make swap_tensors refuse it.
    """
    return id(next((it for group in optimizer.param_groups for it in group["params"]), optimizer))


def _ancestors(pid: int) -> list[int]:
    return [parent, *_ancestors(parent)] if (parent := platform.parent_of(pid)) else []


def _is_pool_worker() -> bool:
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return any(
        frame.f_code.co_name.endswith("worker")
        and str(frame.f_globals.get("__name__")).endswith(_POOLS)
        for frame, _ in stack
    )


class Limit:
    """Each optimizer gets its steps, so that both halves of a GAN are seen."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._taken: collections.Counter[int] = collections.Counter()
        self._stepping: set[int] = set()  # one, and those that it wraps
        self._growth = Growth(steps) if reporter.current().settings.reports_memory else None
        self._has_stopped = False

    def watch(self, optimizer: Optimizer) -> None:
        self._optimizers.add(optimizer)

    def before_step(self, optimizer: Optimizer, is_outermost: bool) -> None:
        if is_outermost and self._taken[_subject(optimizer)] >= self._steps:
            if not self._has_stopped and not _is_in_a_test():
                active = reporter.current()
                active.ledger.notify(
                    "another optimizer had taken fewer steps; raise --steps to see it"
                )
                active.doubt_fit("an optimizer had not taken its steps; raise --steps")
            self.stop()
        self._stepping.add(_subject(optimizer))

    def after_outermost_step(self) -> None:
        stepped, self._stepping = self._stepping, set()
        self._taken.update(stepped)
        taken = min(self._taken[it] for it in [*stepped, *map(_subject, list(self._optimizers))])
        if self._growth:
            self._growth.after_step(taken)
        if taken >= self._steps:
            self.stop()

    def _record_stop(self, is_parked: bool) -> None:
        active, count = reporter.current(), self._steps
        steps = f"{count:,} optimizer step{'s' * (count > 1)}"
        active.ledger.notify(f"--steps ended the run after {steps}")
        if count == 1:
            active.doubt_fit("a second step also holds the optimizer's state; use --steps 2")
        place = active.explainer.place(native.current_site())
        active.flush()
        command = ascii([sys.argv, os.getcwd(), sorted(os.environ.items())])
        active.ledger.record(
            events.Stopped(
                dataclasses.astuple(place) if place else None,
                self._growth.by_device() if self._growth else {},
                is_parked,
                _ancestors(os.getpid()),
                zlib.crc32(command.encode()),
            )
        )

    def stop(self) -> None:
        if _is_in_a_test():  # it would take the other tests, and their failures, with it
            return
        if self._has_stopped:  # the program has swallowed our SystemExit
            process_life.die(0)
        self._has_stopped = True
        self._record_stop(is_parked := _is_pool_worker())
        watcher.cut_short()
        if is_parked:  # its pool would replace it, or fail. The run's owner ends both.
            leaving.leave(has_failed=False)
            while True:
                signal.pause()
        if threading.current_thread() is not threading.main_thread():
            process_life.die(0)
        timer = threading.Timer(_SECONDS_TO_CLEAN_UP, process_life.die, [0])
        timer.daemon = True
        timer.start()
        raise SystemExit(0)


def _is_in_a_test() -> bool:
    return "PYTEST_CURRENT_TEST" in os.environ and "_pytest" in sys.modules


def install(steps: int) -> Limit:
    limit = Limit(steps)
    autograd.after_backward.append(lambda: setattr(watcher, "is_training", True))

    @Patch("torch.optim:Optimizer.__init__", "--steps for each optimizer").wrap
    def initialise(original: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(optimizer, *args, **kwargs)
        limit.watch(optimizer)

    # Stop mp.spawn's parent too, or it loads files that were never written.
    @Patch("torch.multiprocessing:ProcessContext.join", "--steps for mp.spawn's parent").wrap
    def join(original: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if are_done := original(context, *args, **kwargs):
            stops = reporter.current().ledger.events_so_far(events.Stopped)
            if {each.pid for each in stops} & set(context.pids()):
                limit.stop()
        return are_done

    return limit
