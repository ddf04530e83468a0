"""From a session's events to its report: which of the errors that were raised count."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from _devcheck.findings.json_format import finding_from_json, report_from_json
from _devcheck.findings.record import Finding, Report, fold, merge

from . import coverage, fit
from .ledger import count_of, counts_if_caught
from .spool import Event


@dataclasses.dataclass
class _Entry:
    """One finding in one process and test. The outcomes are those of ledger.py."""

    finding: Finding
    process: str
    is_own_test: bool  # whether the process runs that test, and was not started by it
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @property
    def test(self) -> str | None:
        return next(iter(self.finding.tests), None)


def _read_entries(events: Sequence[Event]) -> list[_Entry]:
    entries: dict[tuple[str, int], _Entry] = {}
    in_scope: dict[str | None, list[_Entry]] = collections.defaultdict(list)
    for event in events:
        if event["event"] == "finding":
            entry = _Entry(
                finding_from_json(event["finding"]), event["process"], event["is_own_test"]
            )
            entries[event["process"], event["number"]] = entry
            for scope in (entry.test, event["block"]):
                in_scope[scope].append(entry)
        elif event["event"] == "counts":
            for number, outcome, count in event["counts"]:
                if counted := entries.get((event["process"], number)):
                    counted.counts[outcome] += count
        elif event["event"] == "excuse":  # the errors so far were what a test expected
            for entry in in_scope[event["scope"]]:
                is_meant = event["kind"] in (None, entry.finding.kind)
                # On a GPU, the process's later tests would fail with it.
                spoils_others = counts_if_caught(entry.finding) and entry.is_own_test
                if entry.finding.severity == "error" and is_meant and not spoils_others:
                    entry.counts.clear()
    return list(entries.values())


def _judge(same: Sequence[_Entry], failed: Sequence[_Entry]) -> Iterator[Finding]:
    """One bug's entries in one test. Those in `failed` belong to something that then failed."""
    total = sum((entry.counts for entry in same), collections.Counter())
    is_abandoned = total["stored"] and not total["retrieved"]
    for entry in same:
        ended = max(entry.counts["ended"], entry.counts["stored"] if is_abandoned else 0)
        if count := count_of(entry.finding, entry.counts["found"], ended):
            yield dataclasses.replace(entry.finding, count=count, stopped=ended > 0)
    if total["ended"] or is_abandoned or (total["found"] and counts_if_caught(same[0].finding)):
        return
    if total["relayed"]:
        arrival = next(entry for entry in same if entry.counts["relayed"])
        yield dataclasses.replace(arrival.finding, count=total["relayed"], stopped=True)
    elif failed and total["raised"] > total["expected"]:
        for entry in failed:
            if (count := entry.counts["raised"] - entry.counts["expected"]) > 0:
                yield dataclasses.replace(entry.finding, count=count, caught=True)


def tally(events: Sequence[Event], has_failed: bool) -> Report:
    """`has_failed` is about the program as a whole."""
    failed_tests = {event["test"] for event in events if event["event"] == "test-failed"}
    failed_processes = {event["process"] for event in events if event["event"] == "exit-failed"}

    def failed_later(entry: _Entry) -> bool:
        if entry.process in failed_processes and not entry.is_own_test:
            return True
        return entry.test in failed_tests if entry.test else has_failed

    groups: dict[object, list[_Entry]] = collections.defaultdict(list)
    for entry in sorted(_read_entries(events), key=lambda entry: entry.finding.ranks):
        groups[entry.finding.identity, entry.test].append(entry)
    findings = [
        finding
        for same in groups.values()
        for finding in _judge(same, list(filter(failed_later, same)))
    ]
    own = Report(
        fold(findings),
        checked=coverage.usage(events),
        notices=tuple(event["text"] for event in events if event["event"] == "notice"),
        memory=fit.peaks(events, has_failed),
    )
    nested = [report_from_json(event["report"]) for event in events if event["event"] == "nested"]
    return merge([own, *nested])
