"""Every place where an error ends a part of the program, whatever hooks the program has set."""

import functools
import sys
import threading
from typing import Any

import torch

from _devcheck.findings.record import Finding
from _devcheck.findings.text import render_finding
from _devcheck.session.outcomes import Outcome

from .. import native
from ..patching import Patch, wrapped
from . import patterns, recognition, reporter


def record_end(error: BaseException | None) -> list[Finding]:
    """Record that `error` has ended something, and return its findings."""
    ledger, found = reporter.current().ledger, recognition.findings_in(error) if error else []
    for _, attached, finding in found:
        if ledger.test not in attached.ended_in:  # several hooks may see one exception
            attached.ended_in += (ledger.test,)
            ledger.add(finding, "relayed" if attached.is_relayed else "ended")
    return [finding for _, _, finding in found]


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
    for each, _, finding in recognition.findings_in(error) if error else ():
        _end_at_the_caller(each)
        note, notes = f"\n{render_finding(finding)}", vars(each).get("__notes__", ())
        if not (report_follows or recognition.is_explained(each) or note in notes):
            each.add_note(note)
    # The whole chain, since a spoilt capture raises its finding again as it ends.
    for each, _ in recognition.chain(error) if error and report_follows else ():
        if (attached := reporter.attached_to(each)) and attached.explanation:
            _end_at_the_caller(each)
            each.args = (recognition.message_of(each).removesuffix(f"\n\n{attached.explanation}"),)


def _on_seen(error: BaseException) -> None:
    if not recognition.is_second_hand(error):
        recognition.note_raised(error)


def _note(error: object, outcome: Outcome) -> None:
    for _, _, finding in recognition.findings_in(error) if isinstance(error, BaseException) else ():
        reporter.current().ledger.add(finding, outcome)


def _watch_threads_and_processes() -> None:
    # Python's own call of it is seen natively. This is for others', such as weakref.finalize's.
    @Patch("sys:excepthook", "errors in finalizers").wrap
    def called_directly(original: Any, kind: Any, error: Any, trace: Any) -> None:
        _about_to_be_printed(error if isinstance(error, BaseException) else None)
        original(kind, error, trace)

    # For the threads that exist already. Later ones do not depend on the hook staying ours.
    @Patch("threading:excepthook", "errors in threads").wrap
    def in_old_thread(original: Any, arguments: Any) -> None:
        _about_to_be_printed(arguments.exc_value)
        original(arguments)

    @Patch("threading:_make_invoke_excepthook", "errors in threads").wrap
    def make_invoker(original: Any) -> Any:
        invoke = original()

        def in_thread(thread: threading.Thread) -> None:
            _about_to_be_printed(sys.exception())
            invoke(thread)

        return in_thread

    # A multiprocessing child prints its error itself.
    @Patch("multiprocessing.process:BaseProcess._bootstrap", "errors in children", order=1).wrap
    def in_child(original: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
        def run(original_run: Any) -> None:
            try:
                original_run()
            except BaseException as error:
                if not (isinstance(error, SystemExit) and not error.code):
                    _about_to_be_printed(error)
                raise

        process.run = wrapped(process.run, run)
        return original(process, *args, **kwargs)


def _watch_futures() -> None:
    """An error that a future holds is lost unless somebody asks for it."""
    future, reason = "concurrent.futures:Future", "errors in futures"

    @Patch(f"{future}.set_exception", reason).wrap
    def set_exception(original: Any, future: Any, exception: BaseException | None) -> None:
        _note(exception, "stored")
        original(future, exception)

    # Not with wrap(), whose frame would tie the future to its error's traceback.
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

    @Patch(future, reason).edit
    def watch_questions(kind: Any) -> None:
        kind.result, kind.exception = asking(kind.result), asking(kind.exception)

    @Patch("concurrent.futures._base:LOGGER.exception", reason).wrap
    def in_callback(original: Any, *args: Any, **kwargs: Any) -> None:
        record_end(sys.exception())
        original(*args, **kwargs)


def _watch_pools() -> None:
    for kind in ("ApplyResult", "MapResult", "IMapIterator", "IMapUnorderedIterator"):

        @Patch(f"multiprocessing.pool:{kind}._set", "errors in pools").wrap
        def store(original: Any, result: Any, index: int, outcome: tuple[bool, Any]) -> None:
            if not (outcome[0] or getattr(result, "_error_callback", None)):
                _note(outcome[1], "stored")
            original(result, index, outcome)

    for method in ("ApplyResult.get", "IMapIterator.next", "IMapIterator.__next__"):

        @Patch(f"multiprocessing.pool:{method}", "errors in pools").wrap
        def get(original: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                return original(result, *args, **kwargs)
            except Exception as error:
                _note(error, "retrieved")
                raise


def _watch_runners() -> None:
    @Patch("asyncio:BaseEventLoop.call_exception_handler", "errors in tasks").wrap
    def in_task(original: Any, loop: Any, context: dict[str, Any]) -> None:
        record_end(context.get("exception"))
        original(loop, context)

    for name in ("addError", "addFailure", "addSubTest"):

        @Patch(f"unittest:TestResult.{name}", "errors in unittest's tests").wrap
        def add(original: Any, *args: Any, **kwargs: Any) -> None:
            if isinstance(details := kwargs.get("err", args[-1]), tuple):
                record_end(details[1])
            original(*args, **kwargs)

    @Patch("doctest:DocTestRunner.report_unexpected_exception", "errors in doctests").wrap
    def in_example(
        original: Any, runner: Any, out: Any, test: Any, example: Any, exc_info: Any
    ) -> None:
        record_end(exc_info[1])
        original(runner, out, test, example, exc_info)


def _watch_notebook(get_ipython: Any) -> None:
    def in_cell(original: Any, *args: Any, **kwargs: Any) -> Any:
        _about_to_be_printed(sys.exception(), report_follows=False)
        return original(*args, **kwargs)

    if shell := get_ipython():
        shell.showtraceback = wrapped(shell.showtraceback, in_cell)


def install() -> None:
    # Without a report, an error that was caught is of no more interest.
    types = (*recognition.RAISED_AS, torch.AcceleratorError)
    watched = types if reporter.current().ledger.has_report else ()
    native.watch_errors(watched, patterns.WORDS, reporter.ATTRIBUTE, _on_seen, _about_to_be_printed)
    _watch_threads_and_processes()
    Patch("IPython:get_ipython", "errors in a notebook's cells").edit(_watch_notebook)
    if watched:
        _watch_futures()
        _watch_pools()
        _watch_runners()
