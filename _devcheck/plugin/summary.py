"""`pytest --devcheck` as a session's owner: the reports, the summary and the exit status."""

import atexit
import collections
import dataclasses
import os
import sys
from typing import Any

import pytest

from _devcheck.dry_run.protection import Protection
from _devcheck.findings import memory_text, terminal, text, time_text
from _devcheck.findings.record import Report
from _devcheck.session import banner, exit_policy, settings
from _devcheck.session.owner import Owner
from _devcheck.session.watchdog import Watchdog
from _devcheck.support.console import say

from .judge import NOT_SIMULATED


class Summary:
    def __init__(self, config: pytest.Config, given: dict[str, Any]) -> None:
        """Opens the session and starts the simulator."""
        self._config = config
        self._settings = settings.load(given, "--devcheck-", config.rootpath)
        program = config.inipath.name if config.inipath else None
        self._owner = Owner.open(self._settings, str(config.rootpath), program)
        self._watchdog = Watchdog(self._owner.session)
        self._report: Report | None = None
        self._has_failed = False
        self._protection = Protection.prepare(self._owner.session, self._settings.report_files)
        self._end_at_exit()
        if self._protection:
            self._protection.enter()

        from _devcheck.simulator import native, start

        start.start(self._owner.session)
        self._watchdog.wait_until_ready()
        native.hand_over_on_termination(self._watchdog.channel.fileno())

    def _end_at_exit(self) -> None:
        pid = os.getpid()

        # Registered before anything that the tests register, so it runs after all of that.
        @atexit.register
        def end() -> None:
            if os.getpid() == pid:
                self._report_latecomers()
                self._keep_files()
                self._watchdog.stand_down()
                self._watchdog.dismiss()
                self._owner.spool.remove()

    def _report_latecomers(self) -> None:
        """Errors in exit handlers, and in threads that outlive the tests."""
        if self._report is None:
            return
        from _devcheck.simulator import native

        shown = {each.identity for each in self._report.findings}
        report = self._owner.collect(self._has_failed, self._report.stopped_early, False)
        failures = exit_policy.failures(report, self._settings)
        if late := tuple(each for each in failures if each.identity not in shown):
            findings = (*late, *self._report.findings)
            report = self._owner.publish(dataclasses.replace(self._report, findings=findings))
            say("\n" + text.render_report(Report(late), terminal.wants_colour(sys.stderr)))
            if exit_policy.fails(report, self._settings):
                native.fail_at_exit()

    def _keep_files(self) -> None:
        for failure in self._protection.finish() if self._protection else ():
            from _devcheck.simulator import native

            say(terminal.printable(f"devcheck: {failure}"))
            native.fail_at_exit()

    def pytest_report_header(self) -> str:
        return banner.announcement(self._settings.devices)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        status = session.exitstatus
        self._has_failed = status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        ran_something = session.testscollected > 0 and not self._config.option.collectonly
        stopped_early = status == pytest.ExitCode.INTERRUPTED
        report = self._owner.collect(self._has_failed, stopped_early, ran_something)
        self._report = self._owner.publish(report)
        self._watchdog.stand_down()
        if not self._has_failed and exit_policy.fails(self._report, self._settings):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is None:
            return
        reasons = (str(report.longrepr) for report in terminalreporter.stats.get("skipped", ()))
        skipped = sum(NOT_SIMULATED in reason for reason in reasons)
        by_tests = collections.defaultdict(list)
        for finding in self._report.new:
            by_tests[finding.tests].append(finding)

        write = terminalreporter.write_line
        terminalreporter.section("devcheck (simulated CUDA)")
        for tests, findings in by_tests.items():
            more = f" and {len(tests) - 3} more" * (len(tests) > 3)
            write(terminal.printable(", ".join(tests[:3]) + more) or "outside any test", bold=True)
            for finding in findings:
                write(text.render_finding(finding, terminalreporter.hasmarkup) + "\n")
        for block in [
            *memory_text.render_memory(self._report, terminalreporter.hasmarkup),
            *time_text.render_times(self._report, terminalreporter.hasmarkup),
        ]:
            write(block + "\n")
        for remark in text.render_remarks(self._report):
            write(remark)
        write(
            text.summarize(self._report) + f"; {skipped} skipped as not simulated" * bool(skipped)
        )
