"""A tensor on the wrong device: raised as CUDA would raise it, or counted by --keep-going."""

import dataclasses
import sys
import weakref
from collections.abc import Sequence
from types import FrameType

import torch

from _devcheck.blame.explainer import Operand
from _devcheck.findings.record import Finding
from _devcheck.session.suppression import is_suppressed
from _devcheck.support.names import short_name
from _devcheck.support.simulation_state import state

from .. import native, origins
from . import replaying, reporter

# By the id of a model that was never moved, since its class may define equality.
_first_findings: dict[int, tuple[weakref.ref[torch.nn.Module], Finding]] = {}
_BAKED = (
    "tracing made its device a constant of the graph; export on the device, or use "
    "torch.export.passes.move_to_device_pass"
)


def live_frames() -> list[FrameType]:
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("_devcheck."):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _one_for_the_model(model: torch.nn.Module, finding: Finding) -> Finding:
    ledger, key, forget = reporter.current().ledger, id(model), _first_findings.pop
    # A silenced line must not stand for the others.
    if is_suppressed(finding, ledger.session, ledger.notify):
        return finding
    watcher = weakref.ref(model, lambda _: forget(key, None))
    return _first_findings.setdefault(key, (watcher, finding))[1]


def misplaced_operand(
    op: str,
    operand: Operand,
    wanted: torch.device,
    problem: str,
    words: str,
    exception: type[Exception] = RuntimeError,
    hint: str | None = None,
) -> None:
    """Raise with the library's own `words`, or count it if the run keeps going."""
    __tracebackhide__ = True
    active, tensor = reporter.current(), operand.tensor
    # Neither op can be repaired by running it regardless.
    is_repairable = short_name(op) not in ("set_", "_pin_memory")
    if is_repairable and active.tolerates(tensor):
        return
    carries_on = is_repairable and active.carries_on_after("device-mismatch")

    def explain() -> Finding:
        message = f"{short_name(op)} got `{operand.name}` on {tensor.device}, {problem}"
        made = origins.origin_of(tensor)
        is_baked = {made.root or made.born} <= origins.lines_of_running_graph() - {None}
        finding = active.here(
            "device-mismatch", message, op, hint or (_BAKED if is_baked else None)
        )
        with torch._C.DisableTorchFunction():  # or the program's subclasses and modes would run
            finding, unmoved_model = active.explainer.blame(finding, operand, wanted, live_frames())
        if operand.role == "scalar" and tensor.shape == (1,) and tensor.is_cpu:
            hints = (finding.hint, "Only a 0-dim CPU tensor counts as a scalar")
            finding = dataclasses.replace(finding, hint=". ".join(filter(None, hints)))
        if carries_on and unmoved_model is not None:
            return _one_for_the_model(unmoved_model, finding)
        return finding

    if not carries_on:
        raise active.error(exception, words, explain())
    if not replaying.state.is_on:
        active.ledger.add_lazily((op, native.current_site(), native.origin(tensor)[:2]), explain)


def misplaced_call(op: str, operands: Sequence[Operand], pytorchs_words: str) -> torch.device:
    """Raise for a placement error, or count it and return the device to carry on with."""
    __tracebackhide__ = True
    operand, wanted = reporter.current().explainer.choose(operands)
    problem = "but needs it on cpu" if wanted.type == "cpu" else f"the rest on {wanted}"
    misplaced_operand(op, operand, wanted, problem, pytorchs_words)
    return operands[0].tensor.device if wanted.type == "cpu" else wanted


def moved_to_host(op: str, operands: Sequence[Operand], pytorchs_words: str) -> torch.Tensor:
    """The same, where the last operand belongs on the CPU. Returns its copy there."""
    __tracebackhide__ = True
    misplaced_call(op, operands, pytorchs_words)
    with state.unlisted_waits():  # the wait is ours, not the program's
        return operands[-1].tensor.cpu()
