"""Telling the session which test is running, and what became of each test's errors."""

import contextlib
import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest
from _pytest.skipping import evaluate_xfail_marks

from _devcheck.findings import terminal, text
from _devcheck.findings.record import Finding
from _devcheck.session import events
from _devcheck.session.baseline import Baseline
from _devcheck.session.session import TEST_VARIABLE
from _devcheck.support.simulation_state import is_simulating

if TYPE_CHECKING:
    from _devcheck.simulator.errors.reporter import Reporter

NOT_SIMULATED = "Skipped: not simulated: "


def _reporter() -> "Reporter | None":
    """Under `devcheck run`, the simulator starts only when the suite imports torch."""
    if not is_simulating():
        return None
    from _devcheck.simulator.errors import reporter

    return reporter.current()


def _is_expected_to_fail(item: pytest.Item) -> bool:
    if item.config.option.runxfail or not item.get_closest_marker("xfail"):
        return False
    try:
        return evaluate_xfail_marks(item) is not None
    except (Exception, pytest.fail.Exception):  # a bad condition, which pytest itself reports
        return False


def _passed_only_by_carrying_on(active: "Reporter", report: pytest.TestReport) -> bool:
    """A test that got a strict xfail mark while it ran, too late to suspend --keep-going."""
    is_xpass = isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS(strict)]")
    errors = (each for each in active.ledger.findings() if each.severity == "error")
    return is_xpass and active.settings.keep_going and any(errors)


def _only_gap(error: BaseException) -> Finding | None:
    """What is not simulated, if that is all that `error` has to say."""
    from _devcheck.simulator.errors import recognition

    findings = [finding for _, _, finding in recognition.findings_in(error)]
    if not findings or any(finding.kind != "not-simulated" for finding in findings):
        return None
    for each, is_cause in recognition.chain(error):
        is_failure = isinstance(each, AssertionError | pytest.fail.Exception) and not is_cause
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        if is_failure or not all(map(recognition.findings_in, members)):
            return None
    return findings[0]


class Judge:
    """Under `devcheck run`, pytest is the program, so its outcomes stay as they are."""

    def __init__(self, changes_outcomes: bool) -> None:
        self._changes_outcomes = changes_outcomes
        self._baseline: Baseline | None = None
        # How often each of the running test's findings had occurred at its last subtest's end.
        self._judged: dict[object, int] = {}

    def _enter(self, test: str | None) -> None:
        os.environ.pop(TEST_VARIABLE, None)
        self._judged = {}
        if test is not None:
            os.environ[TEST_VARIABLE] = test
        if active := _reporter():
            active.begin_test(test)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        active, outer = _reporter(), os.environ.get(TEST_VARIABLE)
        expects = active and _is_expected_to_fail(item) and active.expecting_errors()
        self._enter(terminal.printable(item.nodeid))
        try:
            with expects or contextlib.nullcontext():
                return (yield)
        finally:
            self._enter(outer)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not (active := _reporter()):
            return report
        if self._changes_outcomes and _passed_only_by_carrying_on(active, report):
            report.outcome, report.wasxfail = "skipped", ""
        if hasattr(report, "wasxfail"):
            active.ledger.record(events.Excused(active.ledger.test))
            return report
        place = str(item.path), (item.location[1] or 0) + 1
        shown = self._judge(active, report, call, place)
        if self._changes_outcomes and call.when == "call":
            self._judge_what_it_survived(active, report, shown, place)
        if report.failed:
            active.ledger.record(events.TestFailed(active.ledger.test))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if (active := _reporter()) and (call := getattr(report, "call", None)):
            self._judge(active, report, call, (str(collector.path), 1))
        return report

    def _skip(self, active: "Reporter", report: Any, gap: Finding, place: tuple[str, int]) -> None:
        feature = gap.message.removesuffix(" is not simulated")
        report.outcome, report.longrepr = "skipped", (*place, NOT_SIMULATED + feature)
        active.ledger.record(events.Excused(active.ledger.test, gap.kind))

    def _judge(
        self, active: "Reporter", report: Any, call: pytest.CallInfo[Any], place: tuple[str, int]
    ) -> list[Finding]:
        """Judge the exception that failed it, and return that one's findings."""
        from _devcheck.simulator.errors import recognition, unhandled

        if not (report.failed and call.excinfo):
            return []
        error = call.excinfo.value
        if self._changes_outcomes and not active.settings.strict and (gap := _only_gap(error)):
            self._skip(active, report, gap, place)
            return [gap]
        for each, _, finding in recognition.findings_in(error):
            if not recognition.is_explained(each) and hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("devcheck", text.render_finding(finding))
        return unhandled.record_end(error)

    def _judge_what_it_survived(
        self, active: "Reporter", report: Any, shown: list[Finding], place: tuple[str, int]
    ) -> None:
        """Errors that --keep-going carried on after, and those that ended one of its threads."""
        settings, identities = active.settings, {finding.identity for finding in shown}
        findings, judged = active.ledger.findings(), self._judged
        self._judged = {each.identity: each.count for each in findings}
        errors = [
            each
            for each in findings
            if settings.fails_for(each.severity) and each.identity not in identities
            if each.count > judged.get(each.identity, 0)
        ]
        if errors and settings.baseline:
            self._baseline = baseline = self._baseline or Baseline(settings.baseline)
            errors = [each for each in errors if not baseline.may_know(each)]
        bugs = [each for each in errors if settings.strict or each.kind != "not-simulated"]
        explanation = "\n\n".join(map(text.render_finding, bugs))
        if bugs and not settings.exit_zero and not report.failed:
            report.outcome, report.longrepr = "failed", explanation
        elif bugs and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("devcheck", explanation)
        elif errors and not bugs and not report.failed:
            self._skip(active, report, errors[0], place)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if active := _reporter():
            active.flush()
