"""What a steady step takes, and what it is spent on."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from _devcheck.findings.time import PARTS, LineTime, ModuleTime, StepTime
from _devcheck.support import gpus
from _devcheck.support.gpus import Gpu
from _devcheck.timing.cost import Engine

from ..errors import reporter
from ..memory import modules
from .costs import table
from .intervals import Interval

K = TypeVar("K", bound=Hashable)
_MOST_LISTED = 20
# Each moment counts for the first of these that is at work, or else as waiting for the host.
_PART_OF: dict[int, int] = {
    Engine.COMPUTE: 0,
    Engine.MEMORY: 1,
    Engine.NETWORK: 2,
    Engine.UPLOAD: 3,
    Engine.DOWNLOAD: 3,
}


def _split(
    work: Sequence[Interval], start: float, end: float
) -> tuple[list[float], list[Interval]]:
    """The seconds of each part, and the work with each collective cut to what nothing hides."""
    edges = [
        (min(max(time, start), end), is_end, number)
        for number, it in enumerate(work)
        for time, is_end in ((it.start, False), (max(it.end, it.start), True))
    ]
    parts, exposed, last = [0.0] * len(PARTS), collections.defaultdict[int, float](float), start
    running: list[set[int]] = [set() for _ in PARTS]
    for time, is_end, number in sorted(edges):
        part = next((i for i, numbers in enumerate(running) if numbers), -1)
        parts[part] += time - last
        if part == _PART_OF[Engine.NETWORK]:
            exposed[min(running[part])] += time - last
        own, last = running[_PART_OF[work[number].engine]], time
        (own.discard if is_end else own.add)(number)
    parts[-1] += end - last
    return parts, [
        it._replace(end=it.start + exposed[number]) if it.engine == Engine.NETWORK else it
        for number, it in enumerate(work)
    ]


def _totals(work: Sequence[Interval], key: Callable[[Interval], K]) -> dict[K, tuple[float, int]]:
    """Seconds and calls, dearest first."""
    seconds, calls = collections.defaultdict[K, float](float), collections.Counter[K]()
    for each in work:
        if each.seconds or each.engine != Engine.NETWORK:
            seconds[key(each)] += each.seconds
            calls[key(each)] += 1
    return {it: (seconds[it], calls[it]) for it in sorted(seconds, key=lambda it: -seconds[it])}


def _modules(work: Sequence[Interval]) -> tuple[ModuleTime, ...]:
    totals = _totals(work, lambda it: it.module)
    shares = (
        ModuleTime(name, copies, sum(totals[number][0] for number in numbers))
        for name, copies, numbers in modules.folded(totals)
    )
    return tuple(sorted(shares, key=lambda it: -it.seconds)[:_MOST_LISTED])


def _on_other_gpus(work: Sequence[Interval], parts: Sequence[float], own: Gpu) -> dict[str, float]:
    """Each part is scaled by its calls' times there. The host stays as fast as it is."""
    counts = collections.Counter((each.entry, each.engine == Engine.NETWORK) for each in work)

    def seconds(gpu: Gpu, is_network: bool) -> float:
        own = (
            count * table[entry].seconds_on(gpu)
            for (entry, kind), count in counts.items()
            if kind == is_network
        )
        return sum(own) or 1

    host, network = sum(each.host_seconds for each in work), parts[2]
    busy = sum(parts) - network - parts[-1]
    idle, estimates = max(sum(parts) - max(host, busy + network), 0), {}
    kernels_here, network_here = seconds(own, False), seconds(own, True)
    for name, gpu in gpus.GPUS.items():
        there = busy * seconds(gpu, False) / kernels_here
        # What was hidden stays so, as far as there is still work to hide it behind.
        hidden = (
            min(max(network_here - network, 0) * there / (busy or 1), there) if network else there
        )
        exposed = (
            max(seconds(gpu, True) - hidden, 0) + max(network - network_here, 0)
            if any(kind for _, kind in counts)
            else 0
        )
        estimates[name] = max(host, there + exposed) + idle
    return estimates


def describe(
    work: Sequence[Interval], start: float, end: float, rank: int | None, step: int | None
) -> StepTime:
    """`work` is one device's, without the host's waits."""
    active = reporter.current()
    gpu, (parts, exposed) = active.settings.profile, _split(work, start, end)
    counts = collections.Counter(each.entry for each in work)
    products = [
        (it, count)
        for entry, count in counts.items()
        for it in table[entry].kernels
        if it.precision
    ]
    lines = list(_totals(exposed, lambda it: it.site).items())[:_MOST_LISTED]
    return StepTime(
        device=f"cuda:{work[0].device}",
        rank=rank,
        gpu=gpu.label,
        step=step,
        parts=tuple(parts),
        flops=int(sum(it.steps * count for it, count in products)),
        share_of_peak=sum(it.steps * count / gpu.flops(it.precision) for it, count in products)
        / (end - start),
        lines=tuple(LineTime(active.explainer.place(site), *total) for site, total in lines),
        modules=_modules(exposed),
        others=tuple(
            (name, it) for name, it in _on_other_gpus(work, parts, gpu).items() if name != gpu.label
        ),
    )
