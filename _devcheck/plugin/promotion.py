"""--devcheck-promote: skipping the tests that fail only because they assume the CPU."""

import itertools
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import call_and_report

from _devcheck.session import events
from _devcheck.simulator.errors import recognition, reporter
from _devcheck.simulator.promotion import assumptions, moving, roles

ASSUMES_CPU = "Skipped: assumes the CPU: "
_LONGEST_REASON = 120


def _assumption_in(error: BaseException) -> str | None:
    """If its findings say no more than that."""
    reasons = [assumptions.reason_in(finding) for _, _, finding in recognition.findings_in(error)]
    return reasons[0] if reasons and all(reasons) else None


def _is_broken_code(error: BaseException) -> bool:
    """As in a branch for CUDA that has never run."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_in_library = roles.of_frame(frame) is roles.Role.LIBRARY
    return is_in_library and isinstance(error, NameError | AttributeError)


def _forget_failed_fixtures(item: Any) -> None:
    for definition in itertools.chain(*item._fixtureinfo.name2fixturedefs.values()):
        if definition.cached_result and definition.cached_result[2]:
            definition.finish(item._request)


def _passes_on_the_cpu(item: Any) -> bool:
    """Run it again with new fixtures, which its own teardown then ends."""
    has_fixtures = hasattr(item, "_initrequest")
    with moving.suspended():
        if has_fixtures:
            _forget_failed_fixtures(item)
        if call_and_report(item, "teardown", log=False, nextitem=item.parent).failed:
            return False
        if has_fixtures:
            item._initrequest()
        return all(call_and_report(item, when, log=False).passed for when in ("setup", "call"))


def _skip(report: Any, place: tuple[str, int], reason: str) -> None:
    ledger = reporter.current().ledger
    report.outcome, report.longrepr = "skipped", (*place, ASSUMES_CPU + reason[:_LONGEST_REASON])
    ledger.record(events.Excused(ledger.test, "not-simulated"))
    ledger.record(events.AssumedCpu(ledger.test or report.nodeid))


class Promoter:
    """Its wrappers lie within the Judge's, which then sees a test that was skipped."""

    def __init__(self) -> None:
        self._is_in_a_body = False
        self._has_subtests = False  # which would be reported twice if the test ran again

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path) -> None:
        roles.declare_tests(str(module_path))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._is_in_a_body = True
        try:
            return (yield)
        finally:
            self._is_in_a_body = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._has_subtests = call.when != "setup" and (self._has_subtests or self._is_in_a_body)
        if not (report.failed and call.excinfo) or moving.is_suspended():
            return report
        error, place = call.excinfo.value, (str(item.path), (item.location[1] or 0) + 1)
        if reason := _assumption_in(error):
            _skip(report, place, reason)
        elif self._may_assume_the_cpu(call.when, error) and _passes_on_the_cpu(item):
            text = call.excinfo.exconly(tryshort=True).partition("\n")[0]
            _skip(report, place, f"it passes there, but not on the GPU: {text}")
        return report

    def _may_assume_the_cpu(self, when: str, error: BaseException) -> bool:
        if when == "teardown" or self._has_subtests or _is_broken_code(error):
            return False
        found = reporter.current().ledger.findings()
        return not (recognition.findings_in(error) or any(it.severity == "error" for it in found))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        call = getattr(report, "call", None)
        if report.failed and call and (reason := _assumption_in(call.excinfo.value)):
            _skip(report, (str(collector.path), 1), reason)
        return report
