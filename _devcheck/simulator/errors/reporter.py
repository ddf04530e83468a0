"""This process's ledger, and making findings and exceptions for the line that is running."""

import multiprocessing
from collections.abc import Callable
from typing import TypeVar

from _devcheck.blame.explainer import Explainer
from _devcheck.findings.record import KINDS, Finding
from _devcheck.findings.text import render_finding
from _devcheck.session.ledger import Ledger
from _devcheck.session.session import Session
from _devcheck.support.simulation_state import NotSimulatedError

from .. import native
from . import cuda_messages

ErrorT = TypeVar("ErrorT", bound=BaseException)

ledger: Ledger
explainer: Explainer


def begin(session: Session) -> None:
    global ledger, explainer
    ledger = Ledger(session)
    explainer = Explainer(session.root, native.origin, native.is_user_file)


def here(kind: str, message: str, op: str = "", hint: str | None = None) -> Finding:
    """A finding at the innermost line of user code."""
    location = explainer.place(native.current_site())
    return Finding(kind, KINDS[kind][0], message, op.partition(".")[0] or None, 1, location, hint)


def explained(kind: Callable[[str], ErrorT], pytorchs_words: str, finding: Finding) -> ErrorT:
    """The exception to raise: PyTorch's own words, then the explanation."""
    ledger.note_raised(finding, for_parent=multiprocessing.parent_process() is not None)
    return kind(f"{pytorchs_words}\n\n{render_finding(finding)}")


def not_simulated(feature: str, op: str = "") -> NotSimulatedError:
    hint = "this is a limit of the simulator, not a bug in your program; check this path on a GPU"
    finding = here("not-simulated", f"{feature} is not simulated", op, hint)
    words = (
        f"{feature} is not simulated: this is a limit of torch_devcheck, not a bug in your program."
    )
    return explained(NotSimulatedError, words, finding)


def collect_waits() -> None:
    """Move the host waits that the native code has counted into the ledger."""
    for site, op, count in native.take_wait_counts():
        is_op = "::" in op
        ledger.add(
            Finding(
                "host-sync",
                "note",
                cuda_messages.describe_wait(op),
                op.partition(".")[0] if is_op else None,
                count,
                explainer.place(site),
            )
        )
