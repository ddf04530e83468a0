"""What a step is predicted to take on one device."""

import dataclasses
from typing import NamedTuple

from .place import Place

PARTS = ("compute", "memory-bound", "communication", "transfers", "waiting for the host")


class LineTime(NamedTuple):
    place: Place | None
    seconds: float
    calls: int


class ModuleTime(NamedTuple):
    name: str  # empty for what belongs to none
    copies: int
    seconds: float


class Span(NamedTuple):
    """A piece of work, or a wait of the host's, for --trace. Times are in seconds."""

    name: str
    engine: int  # as _devcheck/timing/cost.py numbers them
    line: str
    device: int
    stream: int
    launched: float
    host_seconds: float
    start: float
    end: float


@dataclasses.dataclass(frozen=True)
class StepTime:
    device: str
    rank: int | None
    gpu: str
    step: int | None  # its number; None for the whole of a run without two optimizer steps
    parts: tuple[float, ...]  # in seconds
    flops: int
    share_of_peak: float
    lines: tuple[LineTime, ...]  # the dearest
    modules: tuple[ModuleTime, ...]
    others: tuple[tuple[str, float], ...]  # the seconds on each other GPU

    @property
    def seconds(self) -> float:
        return sum(self.parts)

    @property
    def title(self) -> str:
        return self.device + ("" if self.rank is None else f" of rank {self.rank}")


def format_seconds(seconds: float) -> str:
    """To three digits."""
    seconds = float(f"{seconds:.3g}")
    factor, unit = next((it for it in ((1, "s"), (1e3, "ms")) if seconds * it[0] >= 1), (1e6, "us"))
    value = round(seconds * factor, 6)
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f} {unit}"
