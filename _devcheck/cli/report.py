"""`devcheck report`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from _devcheck.findings import json_format, terminal, text
from _devcheck.findings.record import merge
from _devcheck.session import exit_policy, owner
from _devcheck.session.baseline import Baseline
from _devcheck.session.settings import Settings
from _devcheck.session.values import SettingError
from _devcheck.support.console import write_line


def merge_reports(settings: Settings, paths: Sequence[Path]) -> int:
    owner.check_report_paths(settings)
    for form, output in (("page", settings.memory_html), ("SARIF file", settings.sarif)):
        if output and Path(output).resolve() in map(Path.resolve, paths):
            raise SettingError(f"the {form} would replace the report {output}")
    try:
        report = merge(list(map(json_format.read, paths)))
    except json_format.UnreadableReport as error:
        raise SettingError(str(error)) from error
    if settings.baseline:
        report = Baseline(settings.baseline).apply(report, lists_waits=True)
    report = owner.write_reports(report, settings)  # first, since the reader of our output may go
    write_line(sys.stdout, text.render_report(report, terminal.wants_colour(sys.stdout)))
    return int(exit_policy.fails(report, settings))
