"""Notes on what a loop does in every pass: waiting for the GPU, and uploading what it has built."""

import bisect
import collections
import dataclasses
import itertools
import linecache
import re
from collections.abc import Iterator, Sequence

from _devcheck.blame.origin import Site
from _devcheck.findings.record import Finding
from _devcheck.findings.time import format_seconds
from _devcheck.timing.cost import Engine

from ..errors import reporter
from .intervals import Interval

_LEAST_PASSES = 8  # of a loop that has no optimizer
_PASSES_LOOKED_AT = 5
_FACTORY = re.compile(
    r"torch\.(rand\w*|zeros\w*|ones\w*|full\w*|arange|linspace|eye|normal|bernoulli)\("
    r"|\.(normal|uniform|bernoulli|zero|fill)_\("
)
_OF_DATA = re.compile(r"(\btensor|as_tensor|from_numpy|asarray)\(")


@dataclasses.dataclass
class _Upload:
    """Of one line's tensors, from another."""

    built: int
    checksum: int
    count: int = 1
    rebuilt: int = 0
    unchanged: int = 0
    is_derived: bool = False


_uploads: dict[tuple[Site, Site], _Upload] = {}


def forget() -> None:
    _uploads.clear()


def uploaded(
    site: Site | None, born: Site | None, built: int, is_derived: bool, checksum: int
) -> None:
    """`built` is how many tensors the line `born` has built so far."""
    if site is None or born is None:
        return
    if (known := _uploads.get((site, born))) is None:
        _uploads[site, born] = _Upload(built, checksum, is_derived=is_derived)
        return
    known.count += 1
    known.rebuilt += built > known.built
    known.unchanged += checksum == known.checksum != 0
    known.built, known.checksum = built, checksum


class _Timeline:
    def __init__(self, intervals: Sequence[Interval], steps: Sequence[int]) -> None:
        self.intervals, self.steps = intervals, steps
        self.waits: dict[Site | None, list[int]] = collections.defaultdict(list)
        for i, each in enumerate(intervals):
            if each.engine == Engine.HOST_WAIT:
                self.waits[each.site].append(i)
        self._all_waits = sorted(itertools.chain(*self.waits.values()))
        busy = (0 if it.engine == Engine.HOST_WAIT else it.seconds for it in intervals)
        self._busy = [0, *itertools.accumulate(busy)]
        self._host = [0, *itertools.accumulate(it.host_seconds for it in intervals)]

    def is_often(self, count: int) -> bool:
        return count >= (max(len(self.steps), 2) if len(self.steps) > 1 else _LEAST_PASSES)

    def is_upload(self, wait: int) -> bool:
        return wait > 0 and self.intervals[wait - 1].engine == Engine.UPLOAD

    def is_one_pass(self, first: int, second: int) -> bool:
        """Whether the work between two waits is one pass of a loop, and not several."""
        if steps := bisect.bisect(self.steps, second) - bisect.bisect(self.steps, first):
            return steps == 1
        between = self.intervals[first:second]
        kernels = collections.Counter(
            (it.entry, it.site, it.module) for it in between if it.engine <= Engine.MEMORY
        )
        return (
            bool(kernels) and 2 * sum(count == 1 for count in kernels.values()) >= kernels.total()
        )

    def cost(self, waits: Sequence[int]) -> float:
        """How much longer the work up to each next wait takes than its slower side would."""
        total = 0.0
        for wait in waits:
            position = bisect.bisect(self._all_waits, wait)
            if position < len(self._all_waits):
                end = self._all_waits[position]
                sides = (side[end] - side[wait] for side in (self._busy, self._host))
                total += max(self.intervals[end].end - self.intervals[wait].end - max(sides), 0)
        return total


def _costing(seconds: float) -> str:
    return f"which is predicted to cost {format_seconds(seconds)} in all"


def _hint_for_a_wait(site: Site) -> str:
    if re.search(r"scaler\w*\.step\(", linecache.getline(*site), re.IGNORECASE):
        return "a GradScaler waits to look for overflow, unless the optimizer has fused=True"
    return "keep the values on the device, and read them after the loop or now and then"


def _wait_notes(timeline: _Timeline) -> Iterator[Finding]:
    for site, all_waits in timeline.waits.items():
        waits = [each for each in all_waits if not timeline.is_upload(each)]
        if site is None or not timeline.is_often(len(waits)):
            continue
        # Several waits on one line, with no kernel between them, are one.
        pairs = [
            (first, second)
            for first, second in itertools.pairwise(waits[-50 * _PASSES_LOOKED_AT :])
            if any(it.engine <= Engine.MEMORY for it in timeline.intervals[first:second][:20])
        ][-_PASSES_LOOKED_AT:]
        is_in_steps = (
            len(timeline.steps) > 1
            and waits[0] < timeline.steps[-1]
            and waits[-1] > timeline.steps[0]
        )
        is_enough = len(pairs) == _PASSES_LOOKED_AT and len(waits) >= _LEAST_PASSES
        if pairs and (is_in_steps or is_enough) and all(timeline.is_one_pass(*it) for it in pairs):
            costing = _costing(timeline.cost(waits))
            yield Finding.of(
                "wait-in-loop",
                f"the host waits for the GPU in every pass of a loop, {costing}",
                count=len(waits),
                location=reporter.current().explainer.place(site),
                hint=_hint_for_a_wait(site),
            )


def _upload_notes(timeline: _Timeline) -> Iterator[Finding]:
    explainer = reporter.current().explainer
    for (site, born), it in list(_uploads.items()):
        is_rebuilt = it.rebuilt == it.count - 1
        # A batch is derived from its dataset, and differs from the last.
        is_constant = it.unchanged == it.count - 1 and (
            is_rebuilt or (it.built and not it.is_derived)
        )
        source = linecache.getline(*born)
        is_generated = is_rebuilt and _FACTORY.search(source) and not _OF_DATA.search(source)
        if not (timeline.is_often(it.count) and (is_constant or is_generated)):
            continue
        copies = (
            each.seconds
            for each in timeline.intervals
            if each.engine == Engine.UPLOAD and each.site == site
        )
        seconds = sum(copies) + timeline.cost(
            list(filter(timeline.is_upload, timeline.waits[site]))
        )
        what = "the same values are" if is_constant else "a tensor is built on the host and"
        yield Finding.of(
            "repeated-upload",
            f"{what} uploaded again and again, {_costing(seconds)}",
            count=it.count,
            location=explainer.place(site),
            related=explainer.related([("built here", born)] * (born != site)),
            hint="upload it once, as a buffer"
            if is_constant
            else "make it on the GPU, with device=",
        )


def notes(intervals: Sequence[Interval], steps: Sequence[int]) -> Iterator[Finding]:
    """`steps` has the position after each optimizer step's last interval."""
    timeline = _Timeline(intervals, steps)
    yield from _wait_notes(timeline)
    yield from _upload_notes(timeline)
