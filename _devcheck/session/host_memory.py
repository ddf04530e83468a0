"""What each rank, and the fullest node, would hold in the host's memory."""

import collections
from collections.abc import Sequence

from _devcheck.findings.json_format import host_peak_from_json
from _devcheck.findings.memory import HostMemory, HostPeak, NodePeak
from _devcheck.support.mirroring import Members

from .events import Event, HostPeaked, RanksLaunched, of_type


def _node(number: int, peaks: dict[int, HostPeak], ranks: range | None) -> NodePeak:
    """`peaks` is by rank, and `ranks` are all of the node's if some are absent."""
    weights = dict.fromkeys(peaks, 1)
    if ranks is not None:
        local = Members(len(ranks), sorted(rank - ranks.start for rank in peaks))
        weights = {rank + ranks.start: weight for rank, weight in local.weights.items()}
    return NodePeak(
        number,
        sum(weights.values()),
        sum(peaks[rank].pageable * weight for rank, weight in weights.items()),
        sum(peaks[rank].pinned * weight for rank, weight in weights.items()),
    )


def host_memory(events: Sequence[Event], world: Members | None) -> HostMemory:
    latest = {event.process: event for event in of_type(events, HostPeaked)}
    launches = of_type(events, RanksLaunched)
    peaks = [(event.node, host_peak_from_json(event.peak)) for event in latest.values()]
    by_node: dict[int, dict[int, HostPeak]] = collections.defaultdict(dict)
    for node, peak in sorted(peaks, key=lambda it: it[1].total):  # a rank's largest process wins
        if peak.rank is not None:
            is_mirrored = world and launches
            by_node[peak.rank // launches[-1].per_node if is_mirrored else node][peak.rank] = peak

    def ranks_of(node: int) -> range | None:
        step = launches[-1].per_node if launches else 0
        return range(world.size)[node * step : (node + 1) * step] if world and step else None

    nodes = [_node(node, by_node[node], ranks_of(node)) for node in sorted(by_node)]
    ordered = sorted((peak for _, peak in peaks), key=lambda peak: peak.rank or 0)
    return HostMemory(tuple(ordered), tuple(node for node in nodes if node.ranks > 1))
