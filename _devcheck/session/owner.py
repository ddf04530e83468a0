"""The side of a session that starts it, and at the end turns its events into the report."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from _devcheck.findings import files, json_format
from _devcheck.findings.record import Finding, Report, World, fold

from . import absent_ranks, coverage, discarded, promoted, spool
from .baseline import Baseline
from .events import NestedReport, Stopped, of_type
from .host_memory import host_memory
from .session import BLOCK_VARIABLE, TEST_VARIABLE, VARIABLE, Session
from .settings import Settings
from .suppression import is_suppressed
from .tally import tally
from .values import SettingError


def check_report_paths(settings: Settings) -> None:
    paths = list(map(Path, settings.report_files))
    for path in paths:
        try:
            files.check_writable(path)
        except OSError as error:
            raise SettingError(f"cannot write the report {path}: {error.strerror}") from error
        # Or the same command would pass the second time.
        if settings.baseline and path.resolve() == Path(settings.baseline).resolve():
            raise SettingError(f"the report would replace the baseline {path}; write it elsewhere")
    for first, second in itertools.combinations(paths, 2):
        if first.resolve() == second.resolve():
            raise SettingError(f"two reports cannot both be {first}")


def write_reports(report: Report, settings: Settings) -> Report:
    """Returns the report, with each file that could not be written as a loss."""
    failures = files.write_reports(
        report, settings.json, settings.sarif, settings.memory_html, settings.trace
    )
    return dataclasses.replace(report, lost=(*report.lost, *failures))


class Owner:
    def __init__(self, session: Session, log: spool.Spool, program: str | None = None) -> None:
        self.session, self.spool, self._program = session, log, program
        path = session.settings.baseline
        self._baseline = Baseline(path) if path else None
        self._enclosing: str | None = None
        self._is_in_a_test = False

    @classmethod
    def open(cls, settings: Settings, root: str, program: str | None = None) -> "Owner":
        """Take this process out of any enclosing session. Raises SettingError."""
        check_report_paths(settings)
        try:
            log = spool.Spool.create()
        except OSError as error:
            raise SettingError(
                f"cannot make a temporary folder for the findings: {error}"
            ) from error
        try:
            owner = cls(Session(settings, root, log.folder), log, program)
        except SettingError:
            log.remove()
            raise
        enclosing = Session.inherited()
        owner._enclosing = enclosing.spool if enclosing else None
        owner._is_in_a_test = TEST_VARIABLE in os.environ
        for name in (VARIABLE, TEST_VARIABLE, BLOCK_VARIABLE):
            os.environ.pop(name, None)
        return owner

    def collect(
        self,
        has_failed: bool,
        stopped_early: bool = False,
        ran_something: bool = True,
        more: Sequence[Finding] = (),
    ) -> Report:
        settings, lost, events = self.session.settings, self.spool.losses(), self.spool.read()
        report = tally(events, has_failed)
        more = [*more, *discarded.findings(events, self.session.root)]
        if ran_something and not lost:
            more += coverage.warnings(events, report, settings.devices)
            more += promoted.warnings(events)
        report = dataclasses.replace(report, notices=(*report.notices, *promoted.notices(events)))
        if world := settings.world:
            more += absent_ranks.findings(events, has_failed)
            notices = (*report.notices, *absent_ranks.notices(events))
            played = World(world.size, tuple(world.played))
            report = dataclasses.replace(report, notices=notices, world=played)
        report = dataclasses.replace(report, host=report.host + host_memory(events, world))
        shown = [each for each in more if not is_suppressed(each, self.session)]
        report = dataclasses.replace(report, findings=fold([*report.findings, *shown]))
        if settings.steps and not has_failed and not of_type(events, Stopped):
            notice = "the program ended by itself, and not by --steps"
            report = dataclasses.replace(report, notices=(*report.notices, notice))
        if self._baseline:
            report = self._baseline.apply(report, settings.syncs)
        return dataclasses.replace(
            report,
            stopped_early=report.stopped_early or stopped_early,
            lost=(*report.lost, *lost),
            program=self._program,
        )

    def publish(self, report: Report) -> Report:
        """Write the files, and tell an enclosing session, as under `devcheck run make test`."""
        report = write_reports(report, self.session.settings)
        if self._enclosing:
            # A test that starts a run judges its findings itself.
            told = (
                Report(checked=report.checked)
                if self._is_in_a_test
                else dataclasses.replace(report, status=0)
            )
            spool.append(self._enclosing, NestedReport(json_format.report_to_json(told)))
            self._enclosing = None
        return report
