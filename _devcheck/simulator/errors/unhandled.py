"""Every place where an error ends a part of the program, whatever hooks the program has set."""

import functools
import multiprocessing.process
import sys
import threading
from types import ModuleType
from typing import Any

import torch

from _devcheck.findings.record import Finding
from _devcheck.findings.text import render_finding
from _devcheck.session.ledger import Outcome
from _devcheck.support.import_hook import when_imported

from .. import native
from ..patching import wrap
from . import patterns, recognition, reporter


def record_end(error: BaseException | None) -> list[Finding]:
    """Record that `error` has ended something, and return its findings."""
    ledger, rides = reporter.current().ledger, recognition.rides_in(error) if error else []
    for _, ride, finding in rides:
        if ledger.test not in ride.ended_in:  # several hooks may see one exception
            ride.ended_in += (ledger.test,)
            ledger.add(finding, "relayed" if ride.is_relayed else "ended")
    return [finding for _, _, finding in rides]


def _end_at_the_caller(error: BaseException) -> None:
    """Drop the frames in which we raised it: on a GPU, that would have been C++."""
    step, last_of_theirs = error.__traceback__, None
    while step is not None:
        if not str(step.tb_frame.f_globals.get("__name__")).startswith("_devcheck.simulator."):
            last_of_theirs = step
        step = step.tb_next
    if last_of_theirs is not None:
        last_of_theirs.tb_next = None


def _about_to_be_printed(error: BaseException | None, report_follows: bool = True) -> None:
    """Record its end, and see that each explanation is shown once."""
    record_end(error)
    report_follows &= reporter.current().ledger.has_report
    for each, _, finding in recognition.rides_in(error) if error else ():
        _end_at_the_caller(each)
        note, notes = f"\n{render_finding(finding)}", vars(each).get("__notes__", ())
        if not (report_follows or recognition.is_explained(each) or note in notes):
            each.add_note(note)
    # The whole chain, since a spoilt capture raises its finding again as it ends.
    for each, _ in recognition.chain(error) if error and report_follows else ():
        if (ride := reporter.ride_on(each)) and ride.explanation:
            _end_at_the_caller(each)
            each.args = (recognition.message_of(each).removesuffix(f"\n\n{ride.explanation}"),)


def _on_seen(error: BaseException) -> None:
    if not recognition.is_second_hand(error):
        recognition.note_raised(error)


def _note(error: object, outcome: Outcome) -> None:
    for _, _, finding in recognition.rides_in(error) if isinstance(error, BaseException) else ():
        reporter.current().ledger.add(finding, outcome)


def _watch_threads_and_processes() -> None:
    # Python's own call of it is seen natively. This is for others', such as weakref.finalize's.
    @wrap(sys, "excepthook")
    def called_directly(original: Any, kind: Any, error: Any, trace: Any) -> None:
        _about_to_be_printed(error if isinstance(error, BaseException) else None)
        original(kind, error, trace)

    # For the threads that exist already. Later ones do not depend on the hook staying ours.
    @wrap(threading, "excepthook")
    def in_old_thread(original: Any, arguments: Any) -> None:
        _about_to_be_printed(arguments.exc_value)
        original(arguments)

    @wrap(threading, "_make_invoke_excepthook")
    def make_invoker(original: Any) -> Any:
        invoke = original()

        def in_thread(thread: threading.Thread) -> None:
            _about_to_be_printed(sys.exception())
            invoke(thread)

        return in_thread

    # A multiprocessing child prints its error itself.
    @wrap(multiprocessing.process.BaseProcess, "_bootstrap")
    def in_child(original: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
        @wrap(process, "run")
        def run(original_run: Any) -> None:
            try:
                original_run()
            except BaseException as error:
                if not (isinstance(error, SystemExit) and not error.code):
                    _about_to_be_printed(error)
                raise

        return original(process, *args, **kwargs)


def _watch_futures(module: ModuleType) -> None:
    """An error that a future holds is lost unless somebody asks for it."""

    @wrap(module.Future, "set_exception")
    def set_exception(original: Any, future: Any, exception: BaseException | None) -> None:
        _note(exception, "stored")
        original(future, exception)

    # Not through wrap(), whose frame would tie the future to its error's traceback.
    def asking(original: Any) -> Any:
        @functools.wraps(original)
        def ask(future: Any, timeout: float | None = None) -> Any:
            __tracebackhide__ = True
            try:
                return original(future, timeout)
            finally:
                _note(future._exception, "retrieved")
                future = None

        return ask

    for name in ("result", "exception"):
        setattr(module.Future, name, asking(getattr(module.Future, name)))

    @wrap(module._base.LOGGER, "exception")
    def in_callback(original: Any, *args: Any, **kwargs: Any) -> None:
        record_end(sys.exception())
        original(*args, **kwargs)


def _watch_pools(module: ModuleType) -> None:
    for kind in (
        module.ApplyResult,
        module.MapResult,
        module.IMapIterator,
        module.IMapUnorderedIterator,
    ):

        @wrap(kind, "_set")
        def store(original: Any, result: Any, index: int, outcome: tuple[bool, Any]) -> None:
            if not (outcome[0] or getattr(result, "_error_callback", None)):
                _note(outcome[1], "stored")
            original(result, index, outcome)

    iterator = module.IMapIterator
    for kind, name in [(module.ApplyResult, "get"), (iterator, "next"), (iterator, "__next__")]:

        @wrap(kind, name)
        def get(original: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                return original(result, *args, **kwargs)
            except Exception as error:
                _note(error, "retrieved")
                raise


def _watch_asyncio(module: ModuleType) -> None:
    @wrap(module.BaseEventLoop, "call_exception_handler")
    def in_task(original: Any, loop: Any, context: dict[str, Any]) -> None:
        record_end(context.get("exception"))
        original(loop, context)


def _watch_unittest(module: ModuleType) -> None:
    for name in ("addError", "addFailure", "addSubTest"):

        @wrap(module.TestResult, name)
        def add(original: Any, *args: Any, **kwargs: Any) -> None:
            if isinstance(details := kwargs.get("err", args[-1]), tuple):
                record_end(details[1])
            original(*args, **kwargs)


def _watch_doctest(module: ModuleType) -> None:
    @wrap(module.DocTestRunner, "report_unexpected_exception")
    def in_example(
        original: Any, runner: Any, out: Any, test: Any, example: Any, exc_info: Any
    ) -> None:
        record_end(exc_info[1])
        original(runner, out, test, example, exc_info)


def _watch_notebook() -> None:
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():

        @wrap(shell, "showtraceback")
        def in_cell(original: Any, *args: Any, **kwargs: Any) -> Any:
            _about_to_be_printed(sys.exception(), report_follows=False)
            return original(*args, **kwargs)


def install() -> None:
    # Without a report, an error that was caught is of no more interest.
    types = (*recognition.RAISED_AS, torch.AcceleratorError)
    watched = types if reporter.current().ledger.has_report else ()
    native.watch_errors(watched, patterns.WORDS, reporter.RIDE, _on_seen, _about_to_be_printed)
    _watch_threads_and_processes()
    _watch_notebook()
    if watched:
        when_imported("concurrent.futures", _watch_futures)
        when_imported("multiprocessing.pool", _watch_pools)
        when_imported("asyncio", _watch_asyncio)
        when_imported("unittest", _watch_unittest)
        when_imported("doctest", _watch_doctest)
