"""Made-up values that reach the program: where they steer it, and what is then not its fault."""

import ast
import collections
import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from _devcheck.blame import influence, source
from _devcheck.blame.influence import Influence
from _devcheck.blame.origin import Site
from _devcheck.findings.memory import FITS, TOO_SMALL
from _devcheck.findings.record import Finding
from _devcheck.support import line_watch
from _devcheck.support.names import short_name

from .. import native, origins
from ..errors import reporter
from ..patching import Patch
from . import endless_loops

_WORDS = {
    "_local_scalar_dense": "the program read a value that was never computed",
    "equal": "the program compared values that were never computed",
    "copy_": "the program copied values that were never computed to the host",
}
_RUN_THAT_TELLS = "run it without --shapes-only, at a size that this machine can compute"
# A smaller mask may well be all true or all false, as that of the experts in use is.
_LEAST_GUESSED_MASK = 1024
# No value causes these, though a branch may, by leaving a variable unset.
_SLIPS = (NameError, AttributeError, TypeError, ImportError, SyntaxError, OSError)


class _Read(NamedTuple):
    influence: Influence
    instruction: int
    is_inflated_size: bool


class _Step(NamedTuple):
    """A frame's place when an error passed it."""

    frame: FrameType
    line: int
    instruction: int


_reads: dict[str, dict[_Read, Site | None]] = collections.defaultdict(dict)  # by file
_read_sites: set[Site | None] = set()


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("_devcheck.")


def _receivers() -> Iterator[tuple[FrameType, Influence]]:
    """The frame that reads a value, and the callers to which that returns it."""
    for frame, _, instruction in _live_steps(sys._getframe()):
        if _is_ours(frame):
            continue
        if not (origin := source.running_statement(frame.f_code, instruction)):
            return
        yield frame, (found := influence.of_value_in(frame.f_code.co_filename, origin))
        if not (found.is_returned or frame.f_code.co_name in ("<listcomp>", "<genexpr>")):
            return


def _doubt_fit(problem: str, site: Site | None, verdict: str = FITS) -> None:
    active = reporter.current()
    place = active.explainer.place(site)
    active.doubt_fit(f"{problem}{f' at {place}' if place else ''}; {_RUN_THAT_TELLS}", verdict)


def _has_left(file: str, exit: ast.stmt, next_line: int) -> bool:
    """`next_line` is 0 if the function has ended."""
    loops = [it for it in source.enclosing(file, exit) if isinstance(it, ast.For | ast.While)]
    if isinstance(exit, ast.Break):
        return not loops[0].lineno <= next_line <= (loops[0].end_lineno or 0)
    return next_line == 0


def _watch_for_early_exit(frame: FrameType, found: Influence, site: Site | None) -> None:
    cut_short = functools.partial(_doubt_fit, "the run was cut short by a made-up value", site)
    last_line = max(each.lineno for each in found.exits)
    file, line = frame.f_code.co_filename, frame.f_lineno

    def on_line(running: FrameType | None) -> bool:
        nonlocal line
        # An exit on the line of its `if` has no event, so look at where that line has led.
        left, line = source.statement_at((file, line)), running.f_lineno if running else 0
        if left in found.exits and _has_left(file, left, line):
            cut_short()
            return False
        return found.origin.lineno <= line <= last_line

    has_loop = any(isinstance(each, ast.While) for each in found.exits)
    if has_loop or not line_watch.watch(frame, on_line):
        cut_short()


def _is_initializing() -> bool:
    """torch.nn.init reads values only to draw some again, and the program sees none of them."""
    modules = (step.frame.f_globals.get("__name__") for step in _live_steps(sys._getframe()))
    return "torch.nn.init" in modules


def note_value(op: str, is_inflated_size: bool = False) -> None:
    __tracebackhide__ = True
    active, name, site = reporter.current(), short_name(op), native.current_site()
    words = _WORDS.get(name, f"the result of {name} depends on values that were never computed")
    if not _is_initializing():
        active.ledger.add_lazily((op, site), lambda: active.here("made-up-value", words, op))
        _read_sites.add(site)
    for frame, found in _receivers():
        file = frame.f_code.co_filename
        _reads[file][_Read(found, frame.f_lasti, is_inflated_size)] = site
        if found.endless_loop:
            endless_loops.count_pass(frame, found.endless_loop)
        if found.exits and active.settings.reports_memory and native.is_user_file(file):
            _watch_for_early_exit(frame, found, site)


def note_size(op: str, selected: int, elements: int) -> None:
    __tracebackhide__ = True
    is_guess = elements >= _LEAST_GUESSED_MASK
    if is_guess and selected == 0:
        _doubt_fit("a made-up mask selected nothing", native.current_site())
    elif is_guess and selected == elements:
        _doubt_fit("a made-up mask selected everything", native.current_site(), TOO_SMALL)
    note_value(op, is_guess and selected == elements)


def _explains(read: _Read, step: _Step, is_innermost: bool, error: BaseException | None) -> bool:
    """Without `error`, it is one of the GPU's own, which a mere value seldom causes."""
    file, found = step.frame.f_code.co_filename, read.influence
    statement = source.running_statement(step.frame.f_code, step.instruction)
    is_near = is_innermost or native.is_user_file(file)
    if isinstance(error, _SLIPS):
        return is_near and statement in found.users_of_branches
    is_later = step.instruction >= read.instruction + (not read.is_inflated_size)
    uses_it = statement in found.users or (statement is found.origin and is_later)
    if uses_it and (read.is_inflated_size or (is_near if error else is_innermost)):
        return True
    return is_near and statement in found.controlled


def _live_steps(frame: FrameType | None) -> Iterator[_Step]:
    while frame:
        yield _Step(frame, frame.f_lineno, frame.f_lasti)
        frame = frame.f_back


def _steps_of(error: BaseException) -> list[_Step]:
    steps, trace = [], error.__traceback__
    while trace:
        steps.append(_Step(trace.tb_frame, trace.tb_lineno, trace.tb_lasti))
        trace = trace.tb_next
    return steps[::-1]


def _doubt(problem: str, steps: Sequence[_Step], error: BaseException | None) -> Finding | None:
    steps = [step for step in steps if not _is_ours(step.frame)]
    site = origins.user_site((step.frame, step.line) for step in steps)
    causes = [
        cause
        for step in steps
        for read, cause in list(_reads.get(step.frame.f_code.co_filename, {}).items())
        if _explains(read, step, step is steps[0], error)
    ]
    # Such as assert_close's, which reads in one function and raises in another.
    causes += [site] * (isinstance(error, AssertionError) and site in _read_sites)
    if not causes:
        return None
    explainer = reporter.current().explainer
    return Finding.of(
        "not-simulated",
        f"a made-up value or size led to this, which may be no bug: {problem}",
        location=explainer.place(site),
        related=explainer.related([("it came from here", causes[0])]),
        hint=f"to find out, {_RUN_THAT_TELLS}",
    )


def _doubt_error(error: BaseException) -> Finding | None:
    if not isinstance(error, Exception) or not _read_sites:
        return None
    words = " ".join(each for each in error.args if type(each) is str).partition("\n")[0]
    return _doubt(f"{type(error).__name__} {words}".strip(), _steps_of(error), error)


def _doubt_finding(finding: Finding) -> Finding:
    is_doubtful = finding.kind in ("out-of-memory", "device-assert") and _read_sites
    doubt = is_doubtful and _doubt(finding.message, list(_live_steps(sys._getframe())), None)
    return dataclasses.replace(doubt, op=finding.op) if doubt else finding


def install() -> None:
    active = reporter.current()
    active.doubt_error, active.doubt_finding = _doubt_error, _doubt_finding

    @Patch("sys:exit", "excusing an exit that a made-up value caused").wrap
    def exit(original: Any, status: object = None) -> None:
        __tracebackhide__ = True
        steps = list(_live_steps(sys._getframe()))[:3]  # up to its caller
        if status and (finding := _doubt(f"exit with {status!r}", steps, None)):
            active.ledger.add(finding, "ended")
        original(status)
