"""Following a program's steps, and recording the prediction at its end."""

import collections
import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from _devcheck.findings.time_json import step_to_json
from _devcheck.session import events
from _devcheck.timing.cost import Engine

from .. import native, process_life
from ..errors import reporter
from ..patching import Patch
from . import costs, host_clock, intervals, loops, steady_step
from .intervals import Interval

_STEPS_COMPARED = 5
_MOST_TRACED = 100_000


class _Boundary(NamedTuple):
    position: int  # in the timeline
    time: native.Instant  # when all that was launched is over


class _Steps:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.ends: collections.deque[_Boundary] = collections.deque(maxlen=100_000)
        self.count = self.recorded_until = 0
        self._leader: weakref.ref[torch.optim.Optimizer] | None = None

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        """A pass of the loop is over when the same optimizer steps again."""
        if self._leader is None or self._leader() is None:
            self._leader = weakref.ref(optimizer)
        if self._leader() is optimizer:
            self.ends.append(_Boundary(*native.time_so_far()))
            self.count += 1


steps = _Steps()


def _steady(first: int, timeline: Sequence[Interval]) -> tuple[slice, float, float, int | None]:
    """The intervals, start, end and number of the median of the last steps, or else of the run."""
    ends = [(it.position - first, it.time.value) for it in list(steps.ends)[-_STEPS_COMPARED - 1 :]]
    candidates = [
        (slice(begin, stop), start, end, steps.count - len(ends) + 2 + i)
        for i, ((begin, start), (stop, end)) in enumerate(itertools.pairwise(ends))
        if 0 <= begin < stop and start is not None and end is not None
    ]
    if candidates:
        return sorted(candidates, key=lambda it: it[2] - it[1])[(len(candidates) - 1) // 2]
    return slice(None), timeline[0].launched, max(each.end for each in timeline), None


def _trace(timeline: Sequence[Interval]) -> list[Any]:
    places = {
        site: reporter.current().explainer.place(site) for site in {it.site for it in timeline}
    }
    return [
        (
            costs.table[it.entry].name,
            it.engine,
            str(places[it.site] or ""),
            it.device,
            it.stream,
            it.launched,
            it.host_seconds,
            it.start,
            it.end,
        )
        for it in timeline[-_MOST_TRACED:]
    ]


def _record() -> None:
    active = reporter.current()
    if not active.has_started_cuda or native.time_so_far()[0] == steps.recorded_until:
        return
    # The last collectives may still be under way, and their ends are part of the last step.
    first, timeline = intervals.kept()
    is_first_time, steps.recorded_until = not steps.recorded_until, first + len(timeline)
    while timeline and timeline[-1].end < 0:
        timeline.pop()
    if not timeline:
        return
    window, start, end, step = _steady(first, timeline)
    by_device = collections.defaultdict(list)
    for each in timeline[window]:
        if each.engine != Engine.HOST_WAIT and each.end >= 0:
            by_device[each.device].append(each)
    rank = active.ledger.rank()
    times = [
        steady_step.describe(by_device[it], start, end, rank, step) for it in sorted(by_device)
    ]
    trace = _trace([it for it in timeline if it.end >= 0]) if active.settings.trace else []
    active.ledger.record(events.TimePredicted(list(map(step_to_json, times)), rank, trace))
    positions = [it.position - first for it in steps.ends if it.position >= first]
    for note in loops.notes(timeline, positions) if is_first_time else ():
        active.ledger.add(note)


def _at_exit(has_failed: bool, is_abrupt: bool) -> None:
    _record()
    reporter.current().ledger.save()


def install() -> None:
    """After the collectives, whose ends the exit waits for."""
    native.start_timing()
    host_clock.install()
    process_life.before_exit.append(_at_exit)
    process_life.after_fork.extend([steps.reset, loops.forget])

    @Patch("torch.cuda.memory:empty_cache", "its wait for the GPU", also_in="torch.cuda").wrap
    def empty_cache(original: Any) -> None:
        held = torch.cuda.is_initialized() and torch.cuda.memory_reserved()
        original()
        if held and torch.cuda.memory_reserved() < held:  # cudaFree waits
            native.time_device_wait()
