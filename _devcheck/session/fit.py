"""Which GPUs a job fits. "Fits" is a promise, so any doubt takes it back and says why."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from _devcheck.findings.json_format import peak_from_json
from _devcheck.findings.memory import FITS, TIGHT, TOO_SMALL, UNKNOWN, Peak, format_size
from _devcheck.findings.place import Place
from _devcheck.support import gpus
from _devcheck.support.gpus import Gpu

from .events import (
    CudaStarted,
    Event,
    ExitFailed,
    FitDoubted,
    MemoryPeaked,
    Stopped,
    Used,
    of_type,
    processes_with,
)

_LONGEST_JOB = 10_000_000  # steps; growth that no job would live to see is none


class _Use(NamedTuple):
    """One process's use of one GPU. Its life is in positions of the log."""

    event: MemoryPeaked
    peak: Peak
    start: int
    end: float


def _uses(events: Sequence[Event]) -> list[_Use]:
    starts = {it.process: i for i, it in enumerate(events) if isinstance(it, CudaStarted)}
    ends = {it.process: i for i, it in enumerate(events) if isinstance(it, Used)}
    # On a GPU it would have gone on.
    ends |= {it.process: len(events) for it in of_type(events, Stopped) if it.is_parked}
    latest = {(it.process, it.peak["device"]): it for it in of_type(events, MemoryPeaked)}
    return [
        _Use(it, peak_from_json(it.peak), starts.get(process, 0), ends.get(process, math.inf))
        for (process, _), it in latest.items()
    ]


def _verdict(allocated: float, reserved: float, gpu: Gpu) -> str:
    if reserved <= gpu.capacity:
        return FITS
    # A smaller GPU would empty its cache, which may be enough.
    return TIGHT if allocated <= gpu.capacity else TOO_SMALL


class _Judgement:
    def __init__(self, peak: Peak) -> None:
        chosen = gpus.find(peak.gpu)
        self.peak, self.gpus = peak, {**gpus.GPUS, chosen.label: chosen}
        self.verdicts = {
            name: _verdict(peak.allocated, peak.reserved, gpu) for name, gpu in self.gpus.items()
        }
        self.doubts: list[str] = []

    def hopeful(self) -> Iterator[tuple[str, Gpu]]:
        return (it for it in self.gpus.items() if self.verdicts[it[0]] in (FITS, TIGHT))

    def doubt(self, names: Sequence[str], reason: str) -> None:
        self.verdicts.update(dict.fromkeys(names, UNKNOWN))
        self.doubts += [reason] * bool(names)

    def consider_kernels(self, by_capability: dict[str, list]) -> None:
        peak = self.peak
        by_place: dict[str | None, list[str]] = {}
        for name, gpu in self.gpus.items():
            place, more, less = by_capability[str(gpu.sm)]
            other = _verdict(peak.allocated + more - less, peak.reserved + more - less, gpu)
            if (more and other != FITS and self.verdicts[name] != TOO_SMALL) or (
                less and other != TOO_SMALL and self.verdicts[name] == TOO_SMALL
            ):
                by_place.setdefault(place, []).append(name)
        for place, names in by_place.items():
            is_one, first = len(names) == 1, names[0].replace(" ", "")
            self.doubt(
                names,
                f"{', '.join(names)} take{'s' * is_one} another kernel for the attention"
                f"{f' at {place}' if place else ''}; run with --gpu {first}"
                f"{'' if is_one else ', and so on'}",
            )

    def consider_nccl(self) -> None:
        needed = self.peak.reserved + self.peak.nccl
        self.doubt(
            [name for name, gpu in self.hopeful() if self.peak.nccl and needed > gpu.capacity],
            "NCCL's buffers may take the rest; NCCL_MAX_NCHANNELS makes them smaller",
        )

    def consider_sharing(self, use: _Use, uses: Sequence[_Use]) -> None:
        same = [it for it in uses if it.event.identity == use.event.identity]
        moments = [it.start for it in same if use.start <= it.start <= use.end]
        crowds = ([it for it in same if it.start <= moment <= it.end] for moment in moments)
        crowd = max(crowds, key=lambda each: sum(it.peak.reserved for it in each), default=[use])
        total = sum(it.peak.reserved for it in crowd) + gpus.CONTEXT * (len(crowd) - 1)
        self.doubt(
            [name for name, gpu in self.hopeful() if len(crowd) > 1 and total > gpu.capacity],
            f"{len(crowd)} processes share this GPU, and together their peaks take "
            f"{format_size(total)}; run them one at a time, or give each its own",
        )

    def consider_growth(self, rate: int, step: int, place: str | None) -> None:
        last_steps = {
            name: step + max(gpu.capacity - self.peak.reserved, 0) // rate + 1
            for name, gpu in self.hopeful()
        }
        last_steps = {name: last for name, last in last_steps.items() if last < _LONGEST_JOB}
        ends = ", ".join(f"{last:,} on {name}" for name, last in last_steps.items())
        self.doubt(
            list(last_steps),
            f"memory grows by {format_size(rate)} with each step{f', at {place}' if place else ''}"
            f", so it runs out at step {ends}; --steps {4 * step} shows whether it levels off",
        )


def _reasons(events: Sequence[Event], verdict: str) -> list[str]:
    doubts = (it for it in of_type(events, FitDoubted) if it.verdict == verdict)
    return list(dict.fromkeys(it.reason for it in doubts))


def _judge(use: _Use, uses: Sequence[_Use], events: Sequence[Event], has_failed: bool) -> Peak:
    judgement = _Judgement(use.peak)
    stops = {it.process: it for it in of_type(events, Stopped)}
    stop = stops.get(use.event.process) or next(iter(stops.values()), None)
    judgement.consider_kernels(use.event.attention)
    for reason in _reasons(events, TOO_SMALL):
        judgement.doubt([k for k, v in judgement.verdicts.items() if v == TOO_SMALL], reason)
    if not (is_partial := has_failed or bool(_reasons(events, FITS))):
        judgement.consider_nccl()
        judgement.consider_sharing(use, uses)
        own = stops.get(use.event.process)
        if own and (growth := own.growth.get(use.peak.device)):
            judgement.consider_growth(**growth)
    verdicts = judgement.verdicts.items()
    return dataclasses.replace(
        use.peak,
        verdicts=tuple(it for it in verdicts if it[1] == TOO_SMALL or not is_partial),
        is_partial=is_partial,
        doubts=(*_reasons(events, FITS), *judgement.doubts),
        stopped_at=Place(*stop.place) if stop and stop.place else None,
    )


def peaks(events: Sequence[Event], has_failed: bool) -> tuple[Peak, ...]:
    uses, started = _uses(events), processes_with(events, CudaStarted)
    killed = started - processes_with(events, Used)  # which have not recorded their peaks
    has_failed |= bool(killed | started & processes_with(events, ExitFailed))
    judged = [_judge(use, uses, events, has_failed) for use in uses]
    return tuple(sorted(judged, key=lambda peak: (peak.rank or 0, len(peak.device), peak.device)))
