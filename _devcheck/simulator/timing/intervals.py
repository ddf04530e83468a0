"""The predicted timeline, as the native side has kept it."""

from typing import NamedTuple

from _devcheck.blame.origin import Site

from .. import native


class Interval(NamedTuple):
    """A piece of work, or a wait of the host's. Times are in seconds."""

    entry: int  # of costs.table
    engine: int
    site: Site | None
    module: int
    device: int
    stream: int
    launched: float
    host_seconds: float
    start: float
    end: float  # negative after a collective that never ended

    @property
    def seconds(self) -> float:
        return self.end - self.start


def kept() -> tuple[int, list[Interval]]:
    """The latest ones, after the number of the first."""
    intervals = list(map(Interval._make, native.timed_intervals(0)))
    return native.time_so_far()[0] - len(intervals), intervals
