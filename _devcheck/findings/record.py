"""A finding is immutable data; text, JSON and SARIF are views of it."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from .kinds import KINDS, SEVERITIES
from .memory import HostMemory, Peak
from .place import Place as Place
from .time import Span, StepTime

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Culprit:
    argument: str | None
    device: str
    name: str | None = None
    description: str = ""  # float32[2]
    born: Place | None = None
    root: Place | None = None


@dataclasses.dataclass(frozen=True)
class Related:
    """Another line that is part of the story."""

    role: str  # "written here"
    place: Place


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str
    severity: str
    message: str
    op: str | None = None
    count: int = 1
    location: Place | None = None
    hint: str | None = None
    culprit: Culprit | None = None
    ranks: tuple[int, ...] = ()
    tests: tuple[str, ...] = ()
    related: tuple[Related, ...] = ()
    stopped: bool = False  # it ended the program, or one of its threads, tasks or tests
    caught: bool = False  # the program handled it each time, and failed later
    known: bool = False  # the baseline has it

    @classmethod
    def of(cls, kind: str, message: str, **details: Any) -> "Finding":
        """One with its kind's usual severity."""
        return cls(kind, KINDS[kind].severity, message, **details)

    @property
    def cause(self) -> Place | str | None:
        """What tells it from other findings of its kind on its line."""
        # One misplaced tensor on one line is one bug, however many ops it trips there.
        if origin := self.culprit and (self.culprit.root or self.culprit.born):
            return origin
        # A later release's report may have kinds that we do not know.
        is_one_per_line = self.kind in KINDS and KINDS[self.kind].is_one_per_line
        return None if is_one_per_line and self.location else self.message

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for findings that are one bug."""
        return self.kind, self.severity, self.location, self.cause

    @property
    def places(self) -> list[Place]:
        origins = (self.culprit.born, self.culprit.root) if self.culprit else ()
        places = (self.location, *origins, *(each.place for each in self.related))
        return [place for place in places if place]


@dataclasses.dataclass(frozen=True)
class Usage:
    """How much ran on simulated GPUs."""

    ops: int = 0
    devices: int = 0
    processes: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        devices = max(self.devices, other.devices)
        return Usage(self.ops + other.ops, devices, self.processes + other.processes)


@dataclasses.dataclass(frozen=True)
class World:
    """A job under --world-size."""

    size: int
    played: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    stopped_early: bool = False
    checked: Usage = Usage()
    lost: tuple[str, ...] = ()  # why findings may be missing
    notices: tuple[str, ...] = ()  # about the user's input, such as a mistyped comment
    gone: tuple[Finding, ...] = ()  # the baseline's entries that did not occur
    program: str | None = None  # its main file
    memory: tuple[Peak, ...] = ()  # for --memory-report
    status: int = 0  # the program's own, negative if a signal killed it
    host: HostMemory = dataclasses.field(default_factory=HostMemory)  # for --memory-report
    world: World | None = None
    times: tuple[StepTime, ...] = ()  # for --time-report
    traces: tuple[tuple[int | None, Sequence[Span]], ...] = ()  # by rank; no JSON has them

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def errors(self) -> list[Finding]:
        """Those that the baseline does not have."""
        return [finding for finding in self.new if finding.severity == "error"]


def _joined(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(member for group in groups for member in group))


def _fold(same: Sequence[Finding]) -> Finding:
    return dataclasses.replace(
        same[0],
        count=sum(each.count for each in same),
        ranks=tuple(sorted(_joined(each.ranks for each in same))),
        tests=_joined(each.tests for each in same),
        stopped=any(each.stopped for each in same),
        caught=all(each.caught for each in same),
        known=all(each.known for each in same),
    )


def fold(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Join identical findings. Errors keep their order; notes go most frequent first."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.identity, []).append(finding)

    def order(finding: Finding) -> tuple[int, int]:
        return SEVERITIES.index(finding.severity), -finding.count * (finding.severity == "note")

    return tuple(sorted(map(_fold, groups.values()), key=order))


def _joined_worlds(worlds: Sequence[World]) -> World | None:
    same = [each.played for each in worlds if each.size == worlds[0].size]
    return World(worlds[0].size, tuple(sorted(_joined(same)))) if worlds else None


def merge(reports: Sequence[Report]) -> Report:
    gone = [{finding.identity for finding in report.gone} for report in reports]
    return Report(
        fold(finding for report in reports for finding in report.findings),
        any(report.stopped_early for report in reports),
        sum((report.checked for report in reports), Usage()),
        _joined(report.lost for report in reports),
        _joined(report.notices for report in reports),
        tuple(f for f in reports[0].gone if all(f.identity in each for each in gone)),
        next(filter(None, (report.program for report in reports)), None),
        _joined(report.memory for report in reports),
        next(filter(None, (report.status for report in reports)), 0),
        sum((report.host for report in reports), HostMemory()),
        _joined_worlds([report.world for report in reports if report.world]),
        _joined(report.times for report in reports),
        sum((report.traces for report in reports), ()),
    )
