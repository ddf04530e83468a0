"""`devcheck run`. It imports no torch."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from _devcheck.dry_run.protection import Protection
from _devcheck.findings import text
from _devcheck.findings.record import Report
from _devcheck.session import banner, exit_policy, options
from _devcheck.session.escapes import Lookout
from _devcheck.session.owner import Owner
from _devcheck.session.settings import load
from _devcheck.session.values import SettingError
from _devcheck.support.console import say

from . import supervisor
from .command import Command, resolve


def _supervise(owner: Owner, command: Command) -> tuple[int, Report]:
    settings, protection = owner.session.settings, Protection.prepare(owner.session)
    lookout = Lookout(os.getpid(), owner.spool.folder)
    environment = {**os.environ, **owner.session.environment()}
    say(banner.announcement(settings.devices))
    try:
        status = supervisor.supervise(
            command.words,
            environment,
            prepare=protection.enter if protection else lambda: None,
            on_idle=lookout.look,
        )
        lookout.wait_for_stragglers()
    except supervisor.CannotStart as error:
        raise SettingError(f"cannot run {command.words[0]}: {error}") from error
    finally:
        lost = protection.finish() if protection else ()
    stopped_early = status != 0 and (settings.keep_going or status < 0)
    report = owner.collect(status != 0, stopped_early)
    return status, dataclasses.replace(report, lost=(*report.lost, *lost))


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


def run(given: Mapping[str, Any], typed: Sequence[str]) -> int:
    """Run the program under the simulator, and return the exit status."""
    settings, command = load(given), resolve(typed)
    for path in settings.report_files:
        # An empty file may be overwritten, so an empty script needs this check.
        if command.main_file and os.path.realpath(path) == os.path.realpath(command.main_file):
            raise SettingError(f"the report would overwrite {command.main_file}")
    program = command.main_file and os.path.relpath(command.main_file)
    owner = Owner.open(settings, os.getcwd(), program)
    os.environ.update(command.variables)
    try:
        _note_late_options(given, typed, command)
        status, report = _supervise(owner, command)
    finally:
        owner.spool.remove()
    report = owner.publish(report)
    say(
        "\n" * bool(report.new or report.memory)
        + text.render_report(report, text.wants_colour(sys.stderr))
    )
    if status < 0:
        supervisor.die_of(-status)
    return exit_policy.exit_status(report, settings, status)
