"""A note where the host's clock times GPU work that nothing has waited for."""

import linecache
import re
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from _devcheck.blame.origin import Site
from _devcheck.findings.record import Finding
from _devcheck.findings.time import format_seconds

from .. import native
from ..errors import reporter
from ..patching import Patch

_CLOCKS = ("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns")
_LONGEST_QUEUE = 1024  # of launches, after which the host waits
_LEAST_SHARE = 0.25  # of the launches between two readings
_LINES_LOOKED_AT = 40
_ASSIGNED = re.compile(r"\s*([\w.]+)\s*=[^=]")
_SUBTRACTED = re.compile(r"\(\)\s*-\s*([\w.]+)")


class _Reading(NamedTuple):
    site: Site
    launches: int


class _Readings(threading.local):
    def __init__(self) -> None:
        # By the name that the program gave it.
        self.latest: dict[str, _Reading] = {}


_readings = _Readings()
_lines: dict[Site, tuple[str | None, str | None]] = {}  # what each subtracts, and what it assigns


def _subtrahend(site: Site) -> str | None:
    """The name of the earlier reading that is taken from this one."""
    line = linecache.getline(*site)
    if found := _SUBTRACTED.search(line):
        return found[1]
    if name := _ASSIGNED.match(line):
        following = (linecache.getline(site[0], site[1] + i) for i in range(1, _LINES_LOOKED_AT))
        uses = (
            re.search(rf"(?<![\w.]){re.escape(name[1])}\s*-\s*([\w.]+)", it) for it in following
        )
        return next((use[1] for use in uses if use), None)
    return None


def _report(site: Site, first: _Reading, last_op: Site | None) -> Finding:
    explainer = reporter.current().explainer
    end, now = native.time_so_far()[1].value, native.host_time()
    left = end - now if end and now else 0
    missed = f", so the figure is predicted to miss {format_seconds(left)}" if left > 0 else ""
    return Finding.of(
        "unsynchronized-timing",
        f"the host's clock is read around GPU work that nothing has waited for{missed}",
        location=explainer.place(site),
        related=explainer.related([("the first reading", first.site), ("the last op", last_op)]),
        hint="call torch.cuda.synchronize() before each reading, or time with CUDA events",
    )


def _note_reading(site: Site) -> None:
    launches, awaited, last_op = native.timed_launches()
    if site not in _lines:
        target = _ASSIGNED.match(line := linecache.getline(*site))
        _lines[site] = (
            _subtrahend(site),
            target[1] if target and not _SUBTRACTED.search(line) else None,
        )
    subtrahend, name = _lines[site]
    first = _readings.latest.get(subtrahend or "")
    if first and launches > first.launches:
        unawaited = min(launches - max(awaited, first.launches), _LONGEST_QUEUE)
        if unawaited >= _LEAST_SHARE * (launches - first.launches):
            ledger = reporter.current().ledger
            ledger.add_lazily(
                ("unsynchronized-timing", site), lambda: _report(site, first, last_op)
            )
    if name:
        _readings.latest[name] = _Reading(site, launches)


class _Clock:
    """Not a function, which would become a method where a class holds it."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read, self.__name__, self.__module__ = read, read.__name__, "time"

    def __call__(self) -> Any:
        caller = sys._getframe().f_back
        if caller and native.is_user_file(file := caller.f_code.co_filename):
            _note_reading((file, caller.f_lineno))
        return self._read()

    def __reduce__(self) -> str:
        return self.__name__


def install() -> None:
    clocks = {getattr(time, name): _Clock(getattr(time, name)) for name in _CLOCKS}
    Patch("time", "notes on timing with the host's clock").replace(
        **{clock.__name__: clock for clock in clocks.values()}
    )
    # What was imported by name before torch was.
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is types.ModuleType else {}
        file = names.get("__file__")
        if file and (module.__name__ == "timeit" or native.is_user_file(file)):
            for key, value in list(names.items()):
                if isinstance(value, types.BuiltinFunctionType) and value in clocks:
                    names[key] = clocks[value]
