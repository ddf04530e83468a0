"""Whether some rank can never go on, from what all the ranks are waiting for.

The states need not be from one moment. Each can only be left once another has been, so a cycle
among them is a cycle now. A rank that shows nothing counts as running.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .status_file import State


class Node(NamedTuple):
    """Something that may yet happen."""

    what: str  # a call may "start" or "finish"; a "host" may make another call; "never"
    process: str
    call: Any = None  # its number, or for "never" the reason


@dataclasses.dataclass(frozen=True)
class Link:
    rank: int
    words: str
    site: Any  # a file and a line, or None


@dataclasses.dataclass(frozen=True)
class Deadlock:
    message: str
    links: list[Link]
    is_certain: bool  # or else a host is held only by the simulator, where a GPU's would go on
    is_caused_by_steps: bool  # it waits for a rank that --steps has stopped
    discounts_threads: bool  # that have never made a CUDA or distributed call

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(sorted({link.rank for link in self.links}))


class _Graph:
    def __init__(self, states: Mapping[str, State], holds: str, trusts_every_hold: bool) -> None:
        """`holds` is the key of those that count."""
        self._states, self._holds, self._trusts_every_hold = states, holds, trusts_every_hold
        self._calls = {
            (process, call["number"]): call
            for process in states
            for call in states[process]["calls"]
        }
        self._turns = {
            (process, channel, turn): number
            for (process, number), call in self._calls.items()
            for channel, turn, _ in call["turns"]
        }
        nodes = [Node("host", process) for process in states]
        nodes += [Node(what, *key) for key in self._calls for what in ("start", "finish")]
        self.needs = {node: list(dict.fromkeys(self._needs_of(node))) for node in nodes}

    def _needs_of(self, node: Node) -> Iterator[Node]:
        if node.what == "host":
            held = self._states[node.process][self._holds]
            if all(
                (node.process, number) in self._calls and (is_certain or self._trusts_every_hold)
                for number, is_certain, _ in held
            ):
                yield from (Node("finish", node.process, number) for number, _, _ in held)
            return
        call = self._calls[node.process, node.call]
        if node.what == "start":
            earlier = (number for number in call["after"] if (node.process, number) in self._calls)
            yield from (Node("finish", node.process, number) for number in earlier)
            return
        yield node._replace(what="start")
        for channel, turn, peers in call["turns"]:
            for peer in filter(self._states.__contains__, peers):
                yield from self._to_take_turn(peer, channel, turn)

    def _to_take_turn(self, peer: str, channel: str, turn: int) -> Iterator[Node]:
        state = self._states[peer]
        if (peer, channel, turn) in self._turns:
            yield Node("start", peer, self._turns[peer, channel, turn])
        elif turn < state["issued"].get(channel, 0):
            return
        elif state["status"] == "exited":
            yield Node("never", peer, "has exited")
        elif channel.partition(" ")[0] in state["closed"]:
            yield Node("never", peer, "has destroyed the group")
        else:
            yield Node("host", peer)

    def stuck(self) -> set[Node]:
        # A host goes on when one of its threads does; everything else needs all that it waits for.
        missing = {
            node: min(len(needs), 1) if node.what == "host" else len(needs)
            for node, needs in self.needs.items()
        }
        needed_by = collections.defaultdict(list)
        for node, needs in self.needs.items():
            for need in needs:
                needed_by[need].append(node)
        possible = [node for node, count in missing.items() if count == 0]
        for node in possible:
            for other in needed_by[node]:
                missing[other] -= 1
                if missing[other] == 0:
                    possible.append(other)
        return {*self.needs, *needed_by} - set(possible)

    def cause(self, node: Node, stuck: set[Node]) -> list[Node]:
        """The cycle, or the wait for a rank that has gone, that keeps `node` from happening."""
        path = {node: None}
        while node.what != "never":
            node = next(need for need in self.needs[node] if need in stuck)
            if node in path:
                cycle = list(path)[list(path).index(node) :]
                # From the lowest rank's call, so that it reads the same whoever finds it.
                pairs = enumerate(itertools.pairwise([*cycle, node]))
                waits = [i for i, (each, need) in pairs if each.process != need.process]
                first = min(waits, key=lambda i: self.rank(cycle[i]), default=0)
                return [*cycle[first:], *cycle[: first + 1]]
            path[node] = None
        return list(path)[-2:]

    def rank(self, node: Node) -> int:
        return int(self._states[node.process]["rank"])

    def is_in_gloo_alone(self, path: list[Node]) -> bool:
        calls = (self._calls.get((node.process, node.call), {}) for node in path)
        return all(" gloo " in turn[0] for call in calls for turn in call.get("turns", ()))

    def describe(self, path: list[Node], is_certain: bool) -> Deadlock:
        links, waited_for = [], []
        for node, need in itertools.pairwise(path):
            call = self._calls.get((node.process, node.call), {})
            if node.what == "host":
                held = self._states[node.process][self._holds]
                site = next(site for number, _, site in held if number == need.call)
                links.append(Link(self.rank(node), "its host is held", site))
            elif node.what == "start":
                words = f"{call['text']} is queued behind an earlier call"
                links.append(Link(self.rank(node), words, call["site"]))
            elif need.process != node.process:
                words = f"{call['text']} waits for rank {self.rank(need)}"
                links.append(Link(self.rank(node), words, call["site"]))
                waited_for.append(f"rank {self.rank(need)}")
        message = f"rank {self.rank(path[0])} waits for " + ", which waits for ".join(waited_for)
        if path[-1].what == "never":
            message += f", which {path[-1].call}"
        is_caused_by_steps = any(
            self._calls[node.process, node.call]["is_after_stop"]
            if node.what in ("start", "finish")
            else self._states[node.process]["is_cut_short"]
            for node in path
        )
        hosts = (self._states[node.process] for node in path if node.what == "host")
        discounts_threads = any(not state["held"] for state in hosts)
        return Deadlock(message, links, is_certain, is_caused_by_steps, discounts_threads)


def find(states: Mapping[str, State], process: str, is_standstill: bool = False) -> Deadlock | None:
    """What keeps one of that process's calls from ever finishing."""
    states = {
        name: state for name, state in states.items() if state.get("status", "failed") != "failed"
    }
    for trusts_every_hold in (False, True) if process in states else ():
        graph = _Graph(states, "held_at_work" if is_standstill else "held", trusts_every_hold)
        stuck = graph.stuck()
        for call in states[process]["calls"]:
            if (node := Node("finish", process, call["number"])) in stuck:
                path = graph.cause(node, stuck)
                # Gloo raises when a peer has gone, and a program may count on its timeout.
                if not graph.is_in_gloo_alone(path) or (is_standstill and path[-1].what != "never"):
                    return graph.describe(path, not trusts_every_hold)
    return None
