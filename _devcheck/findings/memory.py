"""What a device held at its peak, and over time."""

import dataclasses
from typing import NamedTuple

from .place import Place

# In the order of csrc/sim/memory/peak_profile.h.
CATEGORIES = ("parameters", "gradients", "optimizer state", "activations", "other")
FITS, TIGHT, TOO_SMALL, UNKNOWN = "fits", "tight", "too small", "unknown"
INTERRUPTED = "it was interrupted; let it run to its end, or end it with --steps"


class Share(NamedTuple):
    """What one line had made of the peak."""

    place: Place | None
    category: str
    size: int
    blocks: int


class ModuleShare(NamedTuple):
    """What one module, or the same one of repeated layers, had of the peak."""

    name: str  # empty for what belongs to none
    copies: int
    by_category: tuple[int, ...]


class Sample(NamedTuple):
    allocations: int  # so far, which is the only clock that means anything here
    reserved: int
    by_category: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Peak:
    device: str
    rank: int | None
    gpu: str
    reserved: int  # its own peak, which may come at another time
    by_category: tuple[int, ...]
    location: Place | None
    shares: tuple[Share, ...]  # the largest
    verdicts: tuple[tuple[str, str], ...]  # for each known GPU
    timeline: tuple[Sample, ...]
    is_partial: bool = False  # only a part of the job ran
    doubts: tuple[str, ...] = ()  # why a verdict is unknown, and which run would tell
    stopped_at: Place | None = None  # by --steps
    modules: tuple[ModuleShare, ...] = ()  # the largest
    nccl: int = 0  # an estimate, beside what is reserved

    @property
    def allocated(self) -> int:
        return sum(self.by_category)

    @property
    def title(self) -> str:
        return self.device + ("" if self.rank is None else f" of rank {self.rank}")

    def gpus(self, verdict: str) -> list[str]:
        return [name for name, own in self.verdicts if own == verdict]


class HostPeak(NamedTuple):
    """Of one process's CPU tensors."""

    rank: int | None
    pageable: int
    pinned: int
    location: Place | None

    @property
    def total(self) -> int:
        return self.pageable + self.pinned


class NodePeak(NamedTuple):
    """If all its ranks were at their peaks."""

    node: int
    ranks: int
    pageable: int
    pinned: int


@dataclasses.dataclass(frozen=True)
class HostMemory:
    processes: tuple[HostPeak, ...] = ()
    nodes: tuple[NodePeak, ...] = ()

    def __add__(self, other: "HostMemory") -> "HostMemory":
        return HostMemory(self.processes + other.processes, self.nodes + other.nodes)


def format_size(size: int) -> str:
    """As PyTorch writes it."""
    if size <= 1024:
        return f"{size} bytes"
    power = min((size - 1).bit_length() - 1, 30) // 10
    return f"{size / 1024**power:.2f} {' KMG'[power]}iB"
