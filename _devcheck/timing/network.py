"""NCCL's time for a collective, after its own model in src/graph/tuning.cc."""

import math
from typing import NamedTuple


class Links(NamedTuple):
    """GB/s in each direction, for each GPU."""

    within: float
    between: float  # nodes
    is_switched: bool = True  # or else a node's GPUs share the way through the processors
    has_multicast: bool = False  # in the node's switch, which then does an all-reduce's sums


class _Protocol(NamedTuple):
    """Latencies are in microseconds."""

    share: float  # of the bandwidth
    start: float
    hop: float
    network_hop: float


_LAUNCH = 8
_PROTOCOLS = (
    _Protocol(0.3, 6.6, 0.6, 2.7),
    _Protocol(0.85, 14, 1.9, 4),
    _Protocol(1, 8.4, 3.4, 14),
)
# What NCCL's tests reach of a link's rate.
_WITHIN, _BETWEEN = 0.74, 0.92
_OF_A_PAIR, _WITH_MULTICAST = 0.85, 1.35  # times the first


def transfer_seconds(size: int, links: Links, is_within: bool) -> float:
    rate = links.within * _WITHIN if is_within else links.between * _BETWEEN
    return (8e-6 if is_within else 15e-6) + size / (rate * 1e9)


def collective_seconds(op: str, size: int, ranks: int, nodes: int, links: Links) -> float:
    """`size` is the bytes of the whole that is gathered or scattered, or that a rank sends."""
    if ranks == 1:
        return 0
    local, within, between = ranks / nodes, links.within * _WITHIN, links.between * _BETWEEN
    within *= (_OF_A_PAIR if local == 2 else 1) if links.is_switched else min(2 / local, 1)
    within *= _WITH_MULTICAST if links.has_multicast and op == "all_reduce" and local > 4 else 1
    if op in ("all_to_all", "gather", "scatter"):
        near, far = size * (local - 1) / ranks / within, size * (ranks - local) / ranks / between
        return 1e-6 * (2 * _LAUNCH + ranks) + max(near, far) / 1e9
    # A ring leaves a node through the network card of each of its GPUs in turn.
    rate = 1e9 * (within if nodes == 1 else between if local == 1 else min(within, between * local))
    turns = 2 if op in ("all_reduce", "barrier") else 1
    share = 1 if op in ("broadcast", "reduce") else turns * (ranks - 1) / ranks
    # Among nodes, trees take the place of rings for small sizes.
    far_hops = 0 if nodes == 1 else min(nodes, 2 * math.log2(nodes))
    near_hops = local - 1 if turns == 2 or local == 1 else ranks - nodes
    return min(
        1e-6 * (_LAUNCH + it.start + turns * (near_hops * it.hop + far_hops * it.network_hop))
        + size * share / (rate * it.share)
        for it in _PROTOCOLS
    )
