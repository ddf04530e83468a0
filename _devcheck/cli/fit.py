"""`devcheck fit`: the largest whole number that fits in place of {}."""

import contextlib
import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from _devcheck.findings import terminal, text
from _devcheck.findings.memory import Peak, format_size
from _devcheck.findings.record import Report
from _devcheck.findings.time import format_seconds
from _devcheck.session import exit_policy
from _devcheck.session.owner import Owner
from _devcheck.session.settings import Settings, load
from _devcheck.session.values import SettingError
from _devcheck.support.console import say, write_all, write_line

from . import run, search, supervisor

_STEPS = 3
_PLACE = "{}"
_LARGEST = 1 << 24
_LAST_BYTES_SHOWN = 4000


class _Trial(NamedTuple):
    owner: Owner
    status: int
    report: Report
    output: bytes

    @property
    def peak(self) -> Peak | None:
        return max(self.report.memory, key=lambda it: it.allocated + it.nccl, default=None)


@contextlib.contextmanager
def _output_to(file: IO[bytes]) -> Iterator[None]:
    saved = {number: os.dup(number) for number in (1, 2)}
    try:
        for number in saved:
            os.dup2(file.fileno(), number)
        yield
    finally:
        for number, copy in saved.items():
            os.dup2(copy, number)
            os.close(copy)


def _try(settings: Settings, typed: Sequence[str], number: int) -> _Trial:
    command = run.command_for(settings, [word.replace(_PLACE, str(number)) for word in typed])
    with tempfile.TemporaryFile() as file:
        with _output_to(file):
            outcome = run.run_to_its_end(settings, command)
        file.seek(max(file.seek(0, os.SEEK_END) - _LAST_BYTES_SHOWN, 0))
        return _Trial(*outcome, file.read())


def _give_up(trial: _Trial, reason: str) -> int:
    write_all(2, trial.output)
    report = dataclasses.replace(trial.owner.publish(trial.report), memory=(), times=())
    say(text.render_report(report, terminal.wants_colour(sys.stderr)))
    say(f"devcheck: {reason}")
    if trial.status < 0:
        supervisor.die_of(-trial.status)
    return exit_policy.exit_status(report, trial.owner.session.settings, trial.status) or 1


def _answer(number: int, trial: _Trial, settings: Settings) -> int:
    report, peak = trial.owner.publish(trial.report), trial.peak
    assert peak
    for finding in report.new:
        if finding.severity != "note":
            say(text.render_finding(finding, terminal.wants_colour(sys.stderr)))
    for remark in (*peak.doubts, *report.lost):
        say(terminal.printable(f"devcheck: {remark}"))
    sizes = f"{format_size(peak.allocated)} allocated, {format_size(peak.reserved)} reserved"
    lines = [str(number), f"predicted peak on the {settings.gpu}: {sizes}"]
    if slowest := max(report.times, key=lambda it: it.seconds, default=None):
        what = "the run" if slowest.step is None else "a step"
        each = f"{what} in {format_seconds(slowest.seconds)}"
        lines.append(f"predicted throughput: {number / slowest.seconds:,.1f} a second, {each}")
    write_line(sys.stdout, "\n".join(lines))
    return int(exit_policy.fails(report, settings))


def fit(given: Mapping[str, Any], typed: Sequence[str]) -> int:
    if not any(_PLACE in word for word in typed):
        raise SettingError("put {} where the number goes, as in `devcheck fit train.py --batch {}`")
    settings = load(given, is_run=True)
    settings = dataclasses.replace(
        settings, shapes_only=True, memory_report=True, steps=settings.steps or _STEPS
    )
    capacity = settings.memory or settings.profile.capacity
    fitting: dict[int, search.Usage] = {}
    failing: set[int] = set()
    while (number := search.next_number(fitting, failing, capacity)) is not None:
        trial = _try(settings, typed, number)
        peak, kinds = trial.peak, {each.kind for each in trial.report.errors}
        known = f"; {max(fitting)} fits" if fitting else ""
        if kinds - {"out-of-memory"} or (trial.status and not kinds) or trial.report.lost:
            return _give_up(trial, f"with {number} the program fails, and not for memory{known}")
        if not (peak or kinds):
            return _give_up(trial, f"with {number} the program puts nothing on a GPU")
        if kinds or not peak or peak.allocated + peak.nccl > capacity:
            say(f"devcheck: {number} does not fit" + ", beside NCCL's buffers" * (not kinds))
            failing.add(number)
            continue
        say(f"devcheck: {number} fits, with {format_size(peak.allocated)} allocated")
        fitting[number] = search.Usage(peak.allocated + peak.nccl, peak.reserved + peak.nccl)
        best = number, trial
        if number > _LARGEST and len({it.allocated for it in list(fitting.values())[-3:]}) == 1:
            return _give_up(trial, "memory does not grow with the number, so there is no largest")
    return _answer(*best, settings) if fitting else _give_up(trial, "not even 1 fits")
