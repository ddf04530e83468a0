"""`pytest --devcheck`: starting the simulator, judging each test, and the summary."""

import collections
import dataclasses
import shutil
import sys
import tempfile
import unittest.case
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from _devcheck.findings import files, text
from _devcheck.session import banner, settings
from _devcheck.session.options import OPTIONS
from _devcheck.session.session import Session
from _devcheck.simulator import start
from _devcheck.simulator.errors import native_reports, process_exit, recognition, reporter
from _devcheck.simulator.patching import wrap
from torch_devcheck import is_simulating

from . import state
from .capture import output_shown

_NOT_SIMULATED = "not simulated: "


class Simulation:
    def __init__(self, config: pytest.Config, options: Any, is_worker: bool) -> None:
        self.config = config
        self.is_worker = is_worker
        if not self.is_worker:
            if is_simulating():
                raise RuntimeError("CUDA was already simulated when --devcheck came to start it")
            names = [name.replace("-", "_") for name in [*OPTIONS, "strict"]]
            given = {name: getattr(options, f"devcheck_{name}") for name in names}
            chosen = settings.load(given, "--devcheck-", self.config.rootpath)
            chosen.check_report_paths()
            spool = tempfile.mkdtemp(prefix="devcheck-")
            self.config.add_cleanup(lambda: shutil.rmtree(spool, ignore_errors=True))
            start.start(Session(chosen, str(self.config.rootpath), spool))
            process_exit.last_words.append(self._publish_before_dying)
        self.ledger = reporter.ledger
        self.settings = self.ledger.session.settings
        if self.settings.keep_going:
            self._raise_where_expected()

    def _raise_where_expected(self) -> None:
        blocks: list[Any] = []
        for kind in (type(pytest.raises(Exception)), unittest.case._AssertRaisesContext):

            @wrap(kind, "__enter__")
            def enter(original: Any, *args: Any) -> Any:
                blocks.append(native_reports.expecting_errors())
                blocks[-1].__enter__()
                return original(*args)

            @wrap(kind, "__exit__")
            def leave(original: Any, *args: Any) -> Any:
                __tracebackhide__ = True
                blocks.pop().__exit__(None, None, None)
                return original(*args)

    def pytest_report_header(self) -> str:
        return banner.announcement(self.settings.devices)

    @pytest.fixture(autouse=True)
    def _devcheck_state(self, request: pytest.FixtureRequest) -> Iterator[None]:
        # A fixture, so that what a wider-scoped one sets on purpose is not taken for a leak.
        with state.restored(request.node):
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        reporter.collect_waits()
        self.ledger.test = item.nodeid
        try:
            return (yield)
        finally:
            reporter.collect_waits()
            self.ledger.test = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield
        if self.settings.keep_going and not self.settings.exit_zero:
            errors = self.ledger.report(item.nodeid).errors
            if errors:
                pytest.fail("\n\n".join(map(text.render_finding, errors)), pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo:
            self._judge(report, call.excinfo.value, (str(item.path), (item.location[1] or 0) + 1))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        call = getattr(report, "call", None)
        if report.failed and call and call.excinfo:
            self._judge(report, call.excinfo.value, (str(collector.path), 1))
        return report

    def _judge(self, report: Any, error: BaseException, place: tuple[str, int]) -> None:
        finding = recognition.diagnose(error)
        if finding is None:
            return
        if finding.kind == "not-simulated" and not self.settings.strict:
            feature = finding.message.removesuffix(" is not simulated")
            report.outcome, report.longrepr = (
                "skipped",
                (*place, f"Skipped: {_NOT_SIMULATED}{feature}"),
            )
            return
        self.ledger.add(finding)
        if not recognition.is_explained(error) and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("devcheck", text.render_finding(finding))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        process_exit.flush()
        if self.is_worker:
            return
        self.report = self.ledger.session.collect()
        self.failures = files.write_reports(self.report, self.settings.json, self.settings.sarif)
        carried_on = self.settings.keep_going and self.report.errors and not self.settings.exit_zero
        if session.exitstatus == pytest.ExitCode.OK and (carried_on or self.failures):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.is_worker:
            return
        reasons = (str(report.longrepr) for report in terminalreporter.stats.get("skipped", ()))
        skipped = sum(f"Skipped: {_NOT_SIMULATED}" in reason for reason in reasons)
        by_tests = collections.defaultdict(list)
        for finding in self.report.findings:
            by_tests[finding.tests].append(finding)

        write = terminalreporter.write_line
        terminalreporter.section("devcheck (simulated CUDA)")
        for tests, findings in by_tests.items():
            more = f" and {len(tests) - 3} more" * (len(tests) > 3)
            write(text.printable(", ".join(tests[:3]) + more) or "outside any test", bold=True)
            for finding in findings:
                write(text.render_finding(finding, terminalreporter.hasmarkup) + "\n")
        for failure in self.failures:
            write(text.printable(f"devcheck: {failure}"), red=True)
        write(text.summarize(self.report) + f"; {skipped} skipped as not simulated" * bool(skipped))

    def _publish_before_dying(self) -> None:
        report = dataclasses.replace(self.ledger.session.collect(), stopped_early=True)
        files.write_reports(report, self.settings.json, self.settings.sarif)
        with output_shown(self.config):
            print(
                f"\n{self.ledger.test}\n{text.render_report(report)}", file=sys.stderr, flush=True
            )
        shutil.rmtree(str(self.ledger.session.spool), ignore_errors=True)
