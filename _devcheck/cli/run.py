"""`devcheck run`. It imports no torch."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from _devcheck.dry_run.protection import Protection
from _devcheck.findings import terminal, text
from _devcheck.findings.memory import FITS, INTERRUPTED
from _devcheck.findings.record import Report
from _devcheck.session import absent_ranks, after_steps, banner, events, exit_policy, options, spool
from _devcheck.session.escapes import Lookout
from _devcheck.session.owner import Owner
from _devcheck.session.settings import Settings, load
from _devcheck.session.values import SettingError
from _devcheck.support.console import say

from . import supervisor
from .command import Command, as_a_job, resolve

_MOST_RESTARTS = 3


class _OtherRanksNeeded(Exception):
    def __init__(self, event: events.RankMissed) -> None:
        self.event = event


class _Hooks:
    """For the supervisor."""

    def __init__(self, owner: Owner, may_restart: bool) -> None:
        self._may_restart, self._read_until = may_restart, 0
        self.is_interrupted = False
        self._folder, self._has_steps = owner.spool.folder, bool(owner.session.settings.steps)
        self.protection = Protection.prepare(owner.session)
        self.lookout = Lookout(os.getpid(), self._folder)
        self._remainder = after_steps.Remainder(self._folder)

    def prepare(self) -> None:
        if self.protection:
            self.protection.enter()

    def is_stuck(self) -> bool:
        self.lookout.look()
        if self._may_restart:
            news, self._read_until = spool.peek(self._folder, self._read_until)
            if absent_ranks.missed(news, has_failed=False):
                return True
        return self._has_steps and self._remainder.is_stuck(self.lookout.descendants)

    def descendants(self) -> set[int]:
        return set(self.lookout.survivors())

    def on_interruption(self) -> None:
        self.is_interrupted = True
        spool.append(self._folder, events.FitDoubted(INTERRUPTED, FITS))

    def was_cut_short(self) -> bool:
        return self._has_steps and self._remainder.has_stopped


def _supervise(owner: Owner, command: Command, may_restart: bool) -> tuple[int, Report]:
    settings, hooks = owner.session.settings, _Hooks(owner, may_restart)
    environment = {**os.environ, **owner.session.environment()}
    say(banner.announcement(settings.devices))
    try:
        status = supervisor.supervise(command.words, environment, hooks)
        hooks.lookout.wait_for_stragglers()
    except supervisor.CannotStart as error:
        raise SettingError(f"cannot run {command.words[0]}: {error}") from error
    finally:
        lost = hooks.protection.finish() if hooks.protection else ()
    log = owner.spool.read() if settings.world else []
    for refusal in events.of_type(log, events.Refused):
        raise SettingError(refusal.message)
    if (
        may_restart
        and not hooks.is_interrupted
        and (missed := absent_ranks.missed(log, status != 0))
    ):
        raise _OtherRanksNeeded(missed[0])
    report = owner.collect(status != 0, status != 0 and (settings.keep_going or status < 0))
    excuse = settings.steps and after_steps.excuse_for_failure(owner.spool.read(), status)
    if excuse and not report.errors:
        status, report = 0, owner.collect(False, more=[excuse])
    return status, dataclasses.replace(report, lost=(*report.lost, *lost), status=status)


def _note_late_options(given: Mapping[str, Any], typed: Sequence[str], command: Command) -> None:
    """Programs have options of the same names, so one that the script spells out is its own."""
    ours = {
        flag for key in options.keys_of("run") if key not in given for flag in options.flags(key)
    }
    late = [flag for word in typed if (flag := word.partition("=")[0]) in ours]
    if late and command.main_file and os.path.isfile(command.main_file):
        source = Path(command.main_file).read_bytes()
        late = [flag for flag in late if flag.encode() not in source]
    if late:
        names = ", ".join(dict.fromkeys(late))
        say(
            f"devcheck: note: {names} went to the program; devcheck's own options go before it, "
            f"as in `devcheck run {late[0]} ...`"
        )


def run_to_its_end(settings: Settings, command: Command) -> tuple[Owner, int, Report]:
    """A job starts again if the ranks that we chose cannot do without others. It is a dry run."""
    program = command.main_file and os.path.relpath(command.main_file)
    restarts = _MOST_RESTARTS if settings.world and not settings.ranks else 0
    outer = dict(os.environ)
    while True:
        owner = Owner.open(settings, os.getcwd(), program)
        os.environ.update(command.variables)
        try:
            return owner, *_supervise(owner, command, restarts > 0)
        except _OtherRanksNeeded as need:
            option = absent_ranks.option_for(need.event)
            say(f"devcheck: {need.event.text}, so the job starts again with {option}")
            settings, restarts = dataclasses.replace(settings, ranks=need.event.cover), restarts - 1
        finally:
            os.environ.update(outer)
            owner.spool.remove()


def command_for(settings: Settings, typed: Sequence[str]) -> Command:
    command = resolve(typed)
    for path in settings.report_files:
        # An empty file may be overwritten, so an empty script needs this check.
        if command.main_file and os.path.realpath(path) == os.path.realpath(command.main_file):
            raise SettingError(f"the report would overwrite {command.main_file}")
    return as_a_job(command) if settings.world else command


def run(given: Mapping[str, Any], typed: Sequence[str]) -> int:
    """Run the program under the simulator, and return the exit status."""
    settings = load(given, is_run=True)
    command = command_for(settings, typed)
    _note_late_options(given, typed, command)
    owner, status, report = run_to_its_end(settings, command)
    report = owner.publish(report)
    say(
        "\n" * bool(report.new or report.memory or report.times)
        + text.render_report(report, terminal.wants_colour(sys.stderr))
    )
    if status < 0:
        supervisor.die_of(-status)
    return exit_policy.exit_status(report, settings, status)
