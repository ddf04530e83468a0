"""Telling the session which tests reached the GPU."""

from _devcheck.session import events

from ..errors import reporter
from . import roles

_reached: set[bool] = set()  # in the library, and outside it


def begin_test(test: str | None) -> None:
    _reached.clear()
    if test is not None:
        reporter.current().ledger.record(events.TestBegan(test))


def note_gpu_use() -> None:
    if True in _reached:
        return
    if (is_in_library := roles.of_running_line() is roles.Role.LIBRARY) not in _reached:
        _reached.add(is_in_library)
        ledger = reporter.current().ledger
        ledger.record(events.ReachedGpu(ledger.test, is_in_library))
