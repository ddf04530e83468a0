"""Interleaved timing, so that a noisy machine slows every contender alike."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping


@dataclasses.dataclass(frozen=True)
class Ratio:
    """The median of per-round ratios, with their quartiles."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, times: list[float], baseline: list[float]) -> "Ratio":
        ratios = [ours / theirs for ours, theirs in zip(times, baseline, strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4)
        return cls(median, low, high)

    def __str__(self) -> str:
        return f"{self.median:.2f}x ({self.low:.2f} to {self.high:.2f})"


def seconds_per_call(
    work: Callable[[], object], calls: int, finish: Callable[[], object] = lambda: None
) -> float:
    finish()
    started = time.perf_counter()
    for _ in range(calls):
        work()
    finish()
    return (time.perf_counter() - started) / calls


def interleave(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    calls: int = 1,
    finish: Callable[[], object] = lambda: None,
) -> dict[str, list[float]]:
    """Seconds per call of each contender in each round, after one round of warm-up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds + 1):
        for name in list(contenders)[:: 1 if number % 2 else -1]:
            times[name].append(seconds_per_call(contenders[name], calls, finish))
    return {name: measured[1:] for name, measured in times.items()}


def duration(times: list[float]) -> str:
    seconds = statistics.median(times)
    return f"{seconds * 1e3:.1f} ms" if seconds > 1e-3 else f"{seconds * 1e6:.2f} us"
