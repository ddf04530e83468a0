"""What is left of a program once --steps has stopped its training: a pool, a script, a launcher."""

import time
from collections.abc import Iterable, Sequence

from _devcheck.findings.record import Finding
from _devcheck.support import platform

from . import spool
from .coverage import unchecked
from .events import (
    CudaStarted,
    Event,
    ExitFailed,
    Joined,
    Notice,
    Stopped,
    Used,
    of_type,
    pid_in,
    processes_with,
)

_IDLE_SECONDS = 2
_IDLE_SECONDS_BESIDE_GPU_WORK = 20  # a rank may be waiting for its data
_BUSY_SHARE = 0.1


def _starts(events: Sequence[Event]) -> dict[str, int]:
    """The position of each process's first event."""
    return {it.process: i for i, it in reversed(list(enumerate(events)))}


def _is_restarted(events: Sequence[Event]) -> bool:
    """Whether a script has run the same command again, as it would until the job is done."""
    starts, first_stops = _starts(events), dict[int, int]()
    return any(
        first_stops.setdefault(event.command, i) < starts[event.process]
        for i, event in enumerate(events)
        if isinstance(event, Stopped)
    )


class Remainder:
    """Tells the supervisor when it can only be waiting for steps that will never come."""

    def __init__(self, folder: str) -> None:
        self._folder, self._read_until = folder, 0
        self._events: list[Event] = []
        # Its time, with the processor time used and the unfinished processes by then.
        self._last_progress: tuple[float, float, set[str]] | None = None

    @property
    def has_stopped(self) -> bool:
        events, self._read_until = spool.peek(self._folder, self._read_until)
        self._events += [it for it in events if isinstance(it, Joined | CudaStarted | Stopped)]
        return bool(processes_with(self._events, Stopped))

    def _unfinished(self) -> set[str]:
        """The live processes that have used a GPU. One that has stopped will end by itself."""
        parked = {it.process for it in of_type(self._events, Stopped) if it.is_parked}
        started = processes_with(self._events, CudaStarted) | processes_with(self._events, Stopped)
        return {each for each in started - parked if platform.is_running(pid_in(each))}

    def is_stuck(self, pids: Iterable[int]) -> bool:
        if not self.has_stopped:
            return False
        now, unfinished = time.monotonic(), self._unfinished()
        used = sum(map(platform.processor_seconds, pids))
        since, used_before, unfinished_before = self._last_progress or (now, used, None)
        has_worked = abs(used - used_before) > _BUSY_SHARE * (now - since + 1)
        if has_worked or unfinished != unfinished_before:
            self._last_progress = now, used, unfinished
            return self._say_if(_is_restarted(self._events), "started it again")
        patience = _IDLE_SECONDS_BESIDE_GPU_WORK if unfinished else _IDLE_SECONDS
        return self._say_if(now - since > patience, "only waited for it")

    def _say_if(self, is_so: bool, what: str) -> bool:
        if is_so:
            text = f"once its training had stopped, the program {what}, so it was ended"
            spool.append(self._folder, Notice(text))
        return is_so


def excuse_for_failure(events: Sequence[Event], status: int) -> Finding | None:
    """A warning in place of a failure after the stop, of what needed the job's results."""
    stops = [(i, event) for i, event in enumerate(events) if isinstance(event, Stopped)]
    if not stops or status <= 0:
        return None
    ancestors = {pid for _, event in stops for pid in event.ancestors}
    killed = processes_with(events, CudaStarted) - processes_with(events, Used)
    failed = (killed | processes_with(events, ExitFailed)) - processes_with(events, Stopped)
    starts = _starts(events)
    if any(starts[each] < stops[-1][0] and pid_in(each) not in ancestors for each in failed):
        return None
    return unchecked(
        f"what ran after --steps had stopped the training failed with status {status}, perhaps "
        "for want of its results",
        "check that part in a run without --steps",
    )
