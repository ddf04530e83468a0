"""What a session's processes tell its owner. spool.py carries these as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

Json = dict[str, Any]  # as findings/json_format.py writes it
PlaceFields = list[Any] | tuple[Any, ...] | None  # those of a findings.place.Place


@dataclass
class Event:
    process: str = field(default="", kw_only=True)  # as its Ledger names it, if it has one

    @property
    def pid(self) -> int:
        return pid_in(self.process)


class Joined(Event):
    """The simulator has started."""


class CudaStarted(Event):
    """The program has initialised CUDA."""


class ExitFailed(Event):
    """The process is ending with a status other than 0."""


@dataclass
class Used(Event):
    ops: int
    devices: list[int]
    node: int = 0


@dataclass
class DevicesHidden(Event):
    setting: str  # of CUDA_VISIBLE_DEVICES
    place: PlaceFields


@dataclass
class Escaped(Event):
    """A descendant ran outside the simulator. child_site/sitecustomize.py writes these too."""

    descendant: int | None  # its pid, if it may yet join
    message: str
    hint: str


@dataclass
class Notice(Event):
    text: str


@dataclass
class Found(Event):
    """A finding's first occurrence in a test. `Counted` says what became of it."""

    number: int
    finding: Json
    text: str | None  # a line of its exception
    block: str | None  # the one that expected an error when this process was started
    is_own_test: bool  # whether the process runs that test, and was not started by it


@dataclass
class Counted(Event):
    counts: list[Any]  # each has a finding's number, an outcome and how often


@dataclass
class Excused(Event):
    """The errors so far, of one kind or of any, were what a test or a block expected."""

    scope: str | None
    kind: str | None = None


@dataclass
class TestFailed(Event):
    test: str | None


@dataclass
class TestBegan(Event):
    """Under --promote, as are the next two."""

    test: str


@dataclass
class ReachedGpu(Event):
    test: str | None
    is_in_library: bool


@dataclass
class AssumedCpu(Event):
    test: str


@dataclass
class FitDoubted(Event):
    reason: str
    verdict: str


@dataclass
class MemoryPeaked(Event):
    peak: Json
    identity: str  # of the GPU, across processes
    attention: dict[str, Any]  # by capability: another kernel's place, its bytes more and less


@dataclass
class HostPeaked(Event):
    peak: Json
    node: int


@dataclass
class TimePredicted(Event):
    times: list[Json]  # for each device
    rank: int | None
    trace: list[Any]  # the fields of each findings.time.Span


@dataclass
class RanksLaunched(Event):
    """Under --world-size."""

    per_node: int


@dataclass
class RankMissed(Event):
    """A played rank wanted something of an absent one."""

    text: str
    cover: list[int]  # the ranks to play instead
    weight: str  # as absent_ranks.py names them
    place: PlaceFields


@dataclass
class Refused(Event):
    """The program contradicts a setting."""

    message: str


@dataclass
class Stopped(Event):
    """By --steps."""

    place: PlaceFields
    growth: dict[str, Json]  # by device
    is_parked: bool  # a pool's worker, which sleeps on
    ancestors: list[int]
    command: int  # a checksum


@dataclass
class Checksums(Event):
    """For the other ranks, which compare those of one key."""

    key: str
    rank: int
    values: Json


@dataclass
class NestedReport(Event):
    report: Json


@dataclass
class WriteDiscarded(Event):
    path: str
    is_changed: bool


@dataclass
class WriteRefused(Event):
    path: str
    cause: str


TYPES = {each.__name__: each for each in Event.__subclasses__()}
EventT = TypeVar("EventT", bound=Event)


def of_type(events: Iterable[Event], kind: type[EventT]) -> list[EventT]:
    return [event for event in events if isinstance(event, kind)]


def processes_with(events: Iterable[Event], kind: type[Event]) -> set[str]:
    return {event.process for event in of_type(events, kind)}


def pid_in(process: str) -> int:
    return int(process.partition("-")[0])
