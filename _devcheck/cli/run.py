"""`devcheck run` and `devcheck report`. Neither imports torch."""

import dataclasses
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from _devcheck.findings import files, json_format, text
from _devcheck.findings.record import Report, merge
from _devcheck.session import banner
from _devcheck.session.session import Session
from _devcheck.session.settings import SettingError, Settings

from . import supervisor

EXIT_NOT_SIMULATED = 3
_INSTEAD_OF_COMMANDS = {
    "pytest": "pytest --devcheck",
    "torchrun": "devcheck run -m torch.distributed.run",
    "accelerate": "devcheck run -m accelerate.commands.launch",
}


def _publish(report: Report, settings: Settings) -> bool:
    failures = files.write_reports(report, settings.json, settings.sarif)
    for failure in failures:
        print(text.printable(f"devcheck: {failure}"), file=sys.stderr)
    return not failures


def _check_script(script: str) -> None:
    if os.path.isdir(script) and not any(Path(script).glob("__main__.py*")):
        raise SettingError(f"cannot run {script}: it is a folder without a __main__.py")
    if os.path.exists(script):
        return
    if re.fullmatch(r"python[0-9.]*", script):
        advice = f"; leave out `{script}`"
    elif script in _INSTEAD_OF_COMMANDS:
        advice = f"; use `{_INSTEAD_OF_COMMANDS[script]}`"
    else:
        advice = "; for a command, give its path or use -m" * bool(shutil.which(script))
    raise SettingError(f"cannot run {script}: there is no such file here{advice}")


def run(settings: Settings, program: Sequence[str]) -> int:
    """Run `python *program` under the simulator, and return the exit status."""
    script = program[0]
    if script not in ("-m", "-c", "-"):
        _check_script(script)
        reports = [
            path for path in (settings.json, settings.sarif) if path and os.path.exists(path)
        ]
        if any(os.path.samefile(path, script) for path in reports):
            raise SettingError(f"the report would overwrite {script}")
    settings.check_report_paths()
    print(banner.announcement(settings.devices), file=sys.stderr, flush=True)

    with tempfile.TemporaryDirectory(prefix="devcheck-", ignore_cleanup_errors=True) as spool:
        session = Session(settings, os.getcwd(), spool)
        command = [sys.executable, *program]
        status = supervisor.supervise(command, {**os.environ, **session.environment()})
        report = session.collect()
    stopped_early = status != 0 and (settings.keep_going or status < 0)
    report = dataclasses.replace(report, stopped_early=stopped_early)
    is_written = _publish(report, settings)
    if report.findings or (stopped_early and settings.keep_going):
        print("\n" + text.render_report(report, text.wants_colour(sys.stderr)), file=sys.stderr)

    if status < 0:
        supervisor.die_of(-status)
    if any(finding.kind == "not-simulated" for finding in report.errors):
        return EXIT_NOT_SIMULATED
    has_failed = settings.keep_going and report.errors and not settings.exit_zero
    return status or int(bool(has_failed) or not is_written)


def merge_reports(settings: Settings, paths: Sequence[Path]) -> int:
    settings.check_report_paths()
    try:
        report = merge(map(json_format.read, paths))
    except json_format.UnreadableReport as error:
        raise SettingError(str(error)) from error
    print(text.render_report(report, text.wants_colour(sys.stdout)))
    is_written = _publish(report, settings)
    return int(not is_written or (bool(report.errors) and not settings.exit_zero))
