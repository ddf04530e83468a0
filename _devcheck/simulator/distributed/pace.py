"""--time-report: a call starts when its slowest rank does, and then takes NCCL's time."""

import functools
from collections.abc import Sequence

import torch

from _devcheck.support.gpus import Gpu
from _devcheck.timing import network
from _devcheck.timing.cost import Engine

from .. import native
from ..errors import reporter
from ..timing import costs
from . import ownership
from .group import Group

_SECONDS_TO_LAUNCH = 30e-6
Transfer = tuple[str, int, int | None]  # its op, its bytes, and its peer


def _links(gpu: Gpu) -> network.Links:
    settings = reporter.current().settings
    within = settings.gpu_link if gpu == settings.profile else None
    return network.Links(
        within or gpu.nvlink or gpu.pcie,
        settings.network or gpu.network,
        bool(within or gpu.nvlink),
        gpu.has_multicast,
    )


@functools.lru_cache(maxsize=64)
def _nodes(ranks: Sequence[int]) -> int:
    per_node = ownership.ranks_per_node()
    return len({rank // per_node for rank in ranks})


def _seconds(ranks: Sequence[int], rank: int, transfers: Sequence[Transfer], gpu: Gpu) -> float:
    """Collectives take turns, and sends and receives overlap."""
    links, per_node, total, longest = _links(gpu), ownership.ranks_per_node(), 0.0, 0.0
    for op, size, peer in transfers:
        if peer is None:
            total += network.collective_seconds(op, size, len(ranks), _nodes(ranks), links)
        else:
            is_within = ranks[peer] // per_node == ranks[rank] // per_node
            longest = max(longest, network.transfer_seconds(size, links, is_within))
    return total + longest


@functools.lru_cache(maxsize=1 << 12)
def _cost(group: Group, transfers: tuple[Transfer, ...]) -> tuple[native.Cost, float]:
    seconds_on = functools.partial(_seconds, tuple(group.global_ranks), group.rank, transfers)
    name = "nccl:" + "+".join(dict.fromkeys(op for op, _, _ in transfers))
    seconds = seconds_on(reporter.current().settings.profile)
    entry = costs.Entry(name, on_other_gpu=seconds_on)
    return costs.enter(entry, Engine.NETWORK, seconds, _SECONDS_TO_LAUNCH), seconds


class Pace:
    """Of one call, or of one group of calls. Without --time-report, all its times are 0."""

    def __init__(self) -> None:
        self._transfers: list[Transfer] = []
        self._times: tuple[native.Instant, native.Instant] | None = None
        self._seconds = self._latest = 0.0

    def add(self, op: str, size: int, peer: int | None = None) -> None:
        self._transfers.append((op, size, peer))

    def launch(self, group: Group, stream: torch.Stream) -> None:
        if reporter.current().settings.reports_time:
            cost, self._seconds = _cost(group, tuple(self._transfers))
            self._times = native.time_collective(cost, stream)

    @property
    def start(self) -> float:
        """Known once the calls before it are over."""
        return (self._times and self._times[0].value) or 0

    def waits_for(self, start: float) -> None:
        self._latest = max(self._latest, start)

    def end(self) -> None:
        if self._times:
            self._times[1].settle(max(self.start, self._latest) + self._seconds)
