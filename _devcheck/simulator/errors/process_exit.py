"""The ways in which a program ends, and getting its findings out before it does."""

import atexit
import contextlib
import dataclasses
import faulthandler
import multiprocessing.process
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from _devcheck.blame.explainer import Origin
from _devcheck.findings.text import render_finding

from .. import native
from ..patching import wrap
from . import recognition, reporter

# Called before the last save; each moves what it has gathered into the ledger.
collectors: list[Callable[[], None]] = [reporter.collect_waits]
# Called when a host access is about to end the process.
last_words: list[Callable[[], None]] = []


def flush() -> None:
    for collect in collectors:
        collect()
    reporter.ledger.save()


def _end_at_the_caller(error: BaseException) -> None:
    """Drop the frames in which we raised it: on a GPU, that would have been C++."""
    step, last_of_theirs = error.__traceback__, None
    while step is not None:
        if not str(step.tb_frame.f_globals.get("__name__")).startswith("_devcheck.simulator."):
            last_of_theirs = step
        step = step.tb_next
    if last_of_theirs is not None:
        last_of_theirs.tb_next = None


@contextlib.contextmanager
def _uncaught(error: BaseException | None) -> Iterator[None]:
    """Report `error`, around the code that prints it. The explanation is shown once."""
    finding = error and recognition.diagnose(error)
    if error is None or not finding:
        yield
        return
    explanation, arguments = render_finding(finding), error.args
    reporter.ledger.add(finding)
    _end_at_the_caller(error)
    if reporter.ledger.session.spool is None:
        if not recognition.is_explained(error):
            error.add_note(f"\n{explanation}")
    elif arguments and isinstance(arguments[0], str):  # the report follows the traceback
        error.args = (arguments[0].removesuffix(f"\n\n{explanation}"), *arguments[1:])
    try:
        yield
    finally:
        error.args = arguments


def _watch_exceptions() -> None:
    @wrap(sys, "excepthook")
    def in_main_thread(original: Any, kind: Any, error: BaseException, trace: Any) -> None:
        with _uncaught(error):
            original(kind, error, trace)

    @wrap(threading, "excepthook")
    def in_thread(original: Any, arguments: Any) -> None:
        with _uncaught(arguments.exc_value):
            original(arguments)

    # A multiprocessing child reaches neither excepthook nor, if it was forked, atexit.
    @wrap(multiprocessing.process.BaseProcess, "_bootstrap")
    def in_child(original: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
        @wrap(process, "run")
        def run(original_run: Any) -> None:
            try:
                original_run()
            except BaseException as error:
                if not (isinstance(error, SystemExit) and not error.code):
                    with _uncaught(error):
                        pass
                raise

        try:
            return original(process, *args, **kwargs)
        finally:
            flush()

    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():

        @wrap(shell, "showtraceback")
        def in_notebook(original: Any, *args: Any, **kwargs: Any) -> Any:
            with _uncaught(sys.exception()):
                return original(*args, **kwargs)


def on_host_access(device: int, size: int, origin: Origin) -> NoReturn:
    """Runs in the handler of the segmentation fault, and ends the process."""
    name = f"cuda:{device}" if device >= 0 else "a GPU"
    finding = reporter.here(
        "host-access",
        f"host code touched the {'memory' if size else 'freed memory'} of a tensor on {name}",
        hint="on a GPU this is a segmentation fault; check each tensor's device before using its "
        "data_ptr(), as <devcheck/checks.h> does",
    )
    if size:
        culprit = reporter.explainer.culprit_at(origin, name, f"{size} bytes")
        finding = dataclasses.replace(finding, culprit=culprit)
    reporter.ledger.add(finding)
    flush()
    if reporter.ledger.session.spool is None:
        print(render_finding(finding), file=sys.stderr)
    for say in last_words:
        say()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(1)


def _after_fork() -> None:
    native.take_wait_counts()
    reporter.ledger.reset()


def _at_exit() -> None:
    flush()
    native.set_tracking(False)  # frames are about to be freed under daemon threads


def install() -> None:
    _watch_exceptions()
    native.catch_host_access()

    @wrap(faulthandler, "enable")
    def enable(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        native.catch_host_access()  # faulthandler passes a fault on without its address

    os.register_at_fork(after_in_child=_after_fork)
    atexit.register(_at_exit)
