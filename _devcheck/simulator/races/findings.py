"""A race, in words: both lines, both streams, the tensor, and the call that is missing."""

import dataclasses
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import torch

from _devcheck.blame.origin import Origin, Site
from _devcheck.findings.record import Finding

from ..errors import reporter
from .parties import Party, Role, StreamId, StreamNames, device_argument

_MOST_EARLIER_LINES = 3


class Memory(NamedTuple):
    address: int  # 0 if it has been freed
    device: str
    size: int
    origin: tuple
    freed: Site | None
    reallocated: Site | None
    owner: tuple[int, int, int] | None  # the stream that allocated it


@dataclasses.dataclass
class _Race:
    kind: str
    last: Party
    earlier: Sequence[Party]  # latest first
    memory: Memory
    names: StreamNames

    def _on(self, party: Party) -> str:
        return f"{party.name} on {self.names.prose(party.stream)}" if party.stream else "the host"

    def message(self) -> str:
        other = self.earlier[0]
        verb = "writes" if self.last.is_write else "reads"
        memory = {
            "transfer-race": "pinned memory",
            "reused-memory": "the memory of a freed tensor",
        }.get(self.kind, "memory")
        if self.last.site is None and self.last.stream is None and self.last.is_write:
            verb = "has changed, through NumPy or a pointer,"
        activity = "writing" if other.is_write else "reading"
        return (
            f"{self._on(self.last)} {verb} {memory} that {self._on(other)} may still be {activity}"
        )

    def hint(self) -> str:
        mine, theirs = self.last.stream, self.earlier[0].stream
        assert theirs is not None
        if mine is None:
            wait = f"torch.cuda.synchronize({device_argument(theirs)})"
            return f"call {wait} first, or synchronize() an event recorded after the transfer"
        if theirs.role == Role.COMMUNICATOR:
            when = "the tensor is freed" if self.memory.freed else "this line, on the same stream"
            return f"call wait() on the collective's handle before {when}"
        if Role.GRAPH_BRANCH in (mine.role, theirs.role):
            return "order them with wait_stream(), in the capture or before the replay"
        other = self.names.code(theirs)
        if self.kind == "reused-memory":
            assert self.memory.owner is not None
            owner = self.names.code(StreamId(*self.memory.owner), "own_stream")
            return (
                f"call record_stream({other}) on the tensor before it is freed, or "
                f"{owner}.wait_stream({other}) before that stream allocates again"
            )
        if mine.role == Role.COMMUNICATOR:
            current = f"torch.cuda.current_stream({device_argument(mine)})"
            return (
                f"NCCL follows only the current stream; call {current}.wait_stream({other}) first"
            )
        return f"call {self.names.code(mine, 'this_stream')}.wait_stream({other}) before this line"

    def places(self) -> Iterator[tuple[str, Site | None]]:
        yield "captured here", self.last.captured_site
        lines = {(each.site, each.captured_site): each for each in reversed(self.earlier)}
        for party in list(reversed(lines.values()))[:_MOST_EARLIER_LINES]:
            yield f"{'written' if party.is_write else 'read'} by {self._on(party)}", party.site
            yield "captured here", party.captured_site
        yield "freed here", self.memory.freed
        if self.memory.reallocated != self.last.site:
            yield "allocated again here", self.memory.reallocated


def report(kind: str, described: list[tuple], block: tuple, frames: Sequence[FrameType]) -> None:
    active, memory = reporter.current(), Memory(*block)
    last, *earlier = map(Party.of, described)

    def explain() -> Finding:
        with torch._C.DisableTorchFunction():
            race = _Race(kind, last, earlier, memory, StreamNames(frames))
            culprit = active.explainer.culprit_holding(
                memory.address, Origin(*memory.origin), memory.device, memory.size, frames
            )
        finding = active.here(kind, race.message(), last.op, race.hint())
        return dataclasses.replace(
            finding,
            # A write that only a checksum has seen has no line.
            location=active.explainer.place(last.site or earlier[0].site) or finding.location,
            culprit=culprit,
            related=(*active.explainer.related(race.places()), *finding.related),
        )

    lines = tuple((each.site, each.captured_site) for each in (last, earlier[0]))
    active.survive((kind, lines), explain)


def unfinished_event(recorded: Site | None) -> RuntimeError:
    active = reporter.current()
    finding = active.here(
        "unfinished-event",
        "elapsed_time was asked of an event that nothing has waited for",
        "Event::elapsed_time",
        "call synchronize() on that event first",
    )
    related = active.explainer.related([("recorded here", recorded)])
    words = "Both events must be completed before calculating elapsed time."
    return active.error(RuntimeError, words, dataclasses.replace(finding, related=related))
