"""From a session's events to its report."""

import collections
from collections.abc import Sequence

from _devcheck.findings.json_format import finding_from_json, report_from_json
from _devcheck.findings.record import Report, fold, merge
from _devcheck.findings.time import Span
from _devcheck.findings.time_json import step_from_json

from . import coverage, events, fit
from .events import Event, of_type, processes_with
from .outcomes import History, those_that_count


def _histories(log: Sequence[Event], has_failed: bool) -> list[History]:
    failed_tests = {event.test for event in of_type(log, events.TestFailed)}
    failed_processes = processes_with(log, events.ExitFailed)
    histories: dict[tuple[str, int], History] = {}
    in_scope: dict[str | None, list[History]] = collections.defaultdict(list)
    for event in log:
        if isinstance(event, events.Found):
            history = History(finding_from_json(event.finding), event.is_own_test)
            test = next(iter(history.finding.tests), None)
            history.failed_later = test in failed_tests if test else has_failed
            history.failed_later |= event.process in failed_processes and not event.is_own_test
            histories[event.process, event.number] = history
            for scope in (test, event.block):
                in_scope[scope].append(history)
        elif isinstance(event, events.Counted):
            for number, outcome, count in event.counts:
                if counted := histories.get((event.process, number)):
                    counted.counts[outcome] += count
        elif isinstance(event, events.Excused):
            for history in in_scope[event.scope]:
                if event.kind in (None, history.finding.kind):
                    history.excused += history.counts
                    history.counts.clear()
    return list(histories.values())


def tally(log: Sequence[Event], has_failed: bool) -> Report:
    """`has_failed` is about the program as a whole."""
    groups: dict[object, list[History]] = collections.defaultdict(list)
    for history in sorted(_histories(log, has_failed), key=lambda each: each.finding.ranks):
        groups[history.finding.identity, history.finding.tests].append(history)
    latest = {event.process: event for event in of_type(log, events.TimePredicted)}
    timed = sorted(latest.values(), key=lambda event: event.rank or 0)
    own = Report(
        fold(finding for same in groups.values() for finding in those_that_count(same)),
        checked=coverage.usage(log),
        notices=tuple(event.text for event in of_type(log, events.Notice)),
        memory=fit.peaks(log, has_failed),
        times=tuple(step_from_json(each) for event in timed for each in event.times),
        traces=tuple((it.rank, list(map(Span._make, it.trace))) for it in timed if it.trace),
    )
    return merge([own, *(report_from_json(it.report) for it in of_type(log, events.NestedReport))])
