"""Errors that a test expects: they are raised even under --keep-going, and never reported."""

import contextlib
import itertools
import os
from types import ModuleType
from typing import Any

from _devcheck.session import events
from _devcheck.session.session import BLOCK_VARIABLE

from ..patching import Patch
from . import patterns, recognition, reporter
from .reporter import ATTRIBUTE, AttachedFinding, attached_to

__unittest = True  # both test runners then leave these frames out of their tracebacks
_numbers = itertools.count()


def _record_expected(error: BaseException) -> None:
    ledger = reporter.current().ledger
    for each, _ in recognition.chain(error):
        attached = attached_to(each)
        if finding := attached.finding if attached else recognition.relayed(each):
            ledger.add(finding, "expected")
        elif attached is None and any(
            word in recognition.message_of(each) for word in patterns.WORDS
        ):
            vars(each)[ATTRIBUTE] = AttachedFinding(
                None
            )  # so that it is not taken for one that was caught


class _Block:
    """Children that are started within it inherit its name, and their errors are expected too."""

    def __init__(self) -> None:
        active = reporter.current()
        self.name = f"{active.ledger.process}/{next(_numbers)}"
        self._outer = os.environ.get(BLOCK_VARIABLE)
        self._suspension = contextlib.ExitStack()
        self._suspension.enter_context(active.expecting_errors())
        os.environ[BLOCK_VARIABLE] = self.name

    def close(self, swallowed: BaseException | None) -> None:
        self._suspension.close()
        os.environ.pop(BLOCK_VARIABLE, None)
        if self._outer:
            os.environ[BLOCK_VARIABLE] = self._outer
        if swallowed is not None:
            _record_expected(swallowed)
            reporter.current().ledger.record(events.Excused(self.name))


def _watch_block(kind: Any) -> None:
    enter, leave = kind.__enter__, kind.__exit__
    blocks: dict[int, _Block] = {}

    def __enter__(context: Any) -> Any:
        entered = enter(context)
        blocks[id(context)] = _Block()
        return entered

    def __exit__(context: Any, error_type: Any, error: BaseException | None, trace: Any) -> Any:
        __tracebackhide__ = True
        is_swallowed = False
        try:
            return (is_swallowed := leave(context, error_type, error, trace))
        finally:
            if block := blocks.pop(id(context), None):
                block.close(error if is_swallowed else None)

    kind.__enter__, kind.__exit__ = __enter__, __exit__


def _watch_pytest(pytest: ModuleType) -> None:
    for kind in filter(
        None, [type(pytest.raises(Exception)), getattr(pytest, "RaisesGroup", None)]
    ):
        _watch_block(kind)


def _watch_unittest(unittest: ModuleType) -> None:
    _watch_block(unittest.case._AssertRaisesContext)
    run, add_expected = unittest.TestCase.run, unittest.TestResult.addExpectedFailure

    def run_case(case: Any, *args: Any, **kwargs: Any) -> Any:
        marked = (case, getattr(case, case._testMethodName, None))
        expects = any(getattr(each, "__unittest_expecting_failure__", False) for each in marked)
        with reporter.current().expecting_errors() if expects else contextlib.nullcontext():
            return run(case, *args, **kwargs)

    def add_expected_failure(result: Any, test: Any, err: Any) -> None:
        _record_expected(err[1])
        add_expected(result, test, err)

    unittest.TestCase.run, unittest.TestResult.addExpectedFailure = run_case, add_expected_failure


def install() -> None:
    if reporter.current().ledger.has_report:
        # Not with wrap(), whose frames would show in unittest's tracebacks.
        Patch("pytest", "knowing which errors a test expects").edit(_watch_pytest)
        Patch("unittest", "knowing which errors a test expects").edit(_watch_unittest)
