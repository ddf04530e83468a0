"""A call that the rules refuse: raised as CUDA would raise it, or counted by --keep-going."""

import dataclasses
import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn

import torch

from _devcheck.blame.explainer import Operand
from _devcheck.blame.source import Origin, Site
from _devcheck.findings.record import Finding
from _devcheck.support import cuda_abi

from .. import native, origins
from ..graphs import refusals as graph_refusals
from ..graphs import replaying
from ..memory import shortage
from ..races import findings as races
from ..rules.table import Rule
from . import cuda_messages, device_asserts, process_exit, refusals, reporter
from .refusals import short_name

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
    carries_on = is_repairable and active.carries_on_after("device-mismatch")

    def explain() -> Finding:
        message = f"{short_name(op)} got `{operand.name}` on {tensor.device}, {problem}"
        made = origins.origin_of(tensor)
        is_baked = {made.root or made.born} <= origins.lines_of_running_graph() - {None}
        finding = active.here(
            "device-mismatch", message, op, hint or (_BAKED if is_baked else None)
        )
        with torch._C.DisableTorchFunction():  # or the program's subclasses and modes would run
            finding = active.explainer.blame(finding, operand, wanted, live_frames(), carries_on)
        if operand.role == "scalar" and tensor.shape == (1,) and tensor.is_cpu:
            hints = (finding.hint, "Only a 0-dim CPU tensor counts as a scalar")
            return dataclasses.replace(finding, hint=". ".join(filter(None, hints)))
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


def _unverified(op: str, reason: str) -> None:
    active, message = reporter.current(), f"{op} ran on its CPU kernel; {reason}"
    if not active.ledger.has_report:
        warnings.warn(f"devcheck: unverified: {message}", stacklevel=3)
    active.ledger.add_lazily(
        (message, native.current_site()), lambda: active.here("unverified", message, op)
    )


@dataclasses.dataclass
class NativeReports:
    """What csrc/sim/support/reports.h calls."""

    rules: dict[str, Rule] = dataclasses.field(default_factory=dict)

    def misplaced(
        self, op: str, described: list[tuple[str, torch.Tensor, str, bool]]
    ) -> torch.device:
        __tracebackhide__ = True
        operands = [Operand(*each) for each in described]
        rule = self.rules.get(op.removeprefix("aten::"))
        with torch._C.DisableTorchFunction():
            return misplaced_call(op, operands, cuda_messages.for_mismatch(op, rule, operands))

    def wrong_generator(self, op: str, given: str) -> None:
        __tracebackhide__ = True
        active, needed = reporter.current(), "cpu" if given == "cuda" else "cuda"
        finding = active.here(
            "wrong-generator",
            f"{short_name(op)} got a {given} generator for a {needed} tensor",
            op,
            f'use torch.Generator("{needed}"), or draw on {given} and move the result',
        )
        if not active.carries_on_after(finding.kind):
            words = f"Expected a '{needed}' device type for generator but found '{given}'"
            raise active.error(RuntimeError, words, finding)
        active.ledger.add(finding)

    def unverified_kernel(self, op: str) -> None:
        _unverified(op, "a CPU build of torch cannot tell whether its library has a CUDA kernel")

    def unverified_placement(self, op: str) -> None:
        _unverified(
            op, "its arguments are on several devices, which only its CUDA kernel could judge"
        )

    def not_simulated(self, op: str, feature: str) -> NoReturn:
        __tracebackhide__ = True
        raise reporter.current().not_simulated(feature, op)

    def forbidden_wait(self, op: str) -> NoReturn:
        __tracebackhide__ = True
        active, wait = reporter.current(), cuda_messages.describe_wait(op)
        finding = active.here("host-sync", f"{wait}, which is forbidden here", op)
        words = "called a synchronizing CUDA operation"
        raise active.error(RuntimeError, words, dataclasses.replace(finding, severity="error"))

    def missing_kernel(self, op: str, key: str) -> NoReturn:
        __tracebackhide__ = True
        active, message = reporter.current(), f"{short_name(op)} has no {key} kernel"
        finding = active.here("no-cuda-kernel", message, op, "move its inputs with .cpu()")
        raise active.error(NotImplementedError, cuda_messages.for_missing_kernel(op, key), finding)

    def refused_dtypes(
        self, op: str, exception: str, words: str, operands: list[tuple[Any, ...]]
    ) -> NoReturn:
        __tracebackhide__ = True
        with torch._C.DisableTorchFunction():
            refusals.refuse_dtypes(op, exception, words, [each[:2] for each in operands])

    def refusal(self, op: str, words: str, problem: str, hint: str) -> NoReturn:
        __tracebackhide__ = True
        refusals.refuse(op, words, hint, problem)

    def failed_check(
        self, op: str, is_index_error: bool, words: str, described: list[tuple[Any, ...]]
    ) -> None:
        __tracebackhide__ = True
        exception = IndexError if is_index_error else RuntimeError
        operands = [Operand(*each) for each in described]
        device_asserts.raise_if_cuda_asserts(op, exception, words, operands, live_frames())

    def nondeterministic(self, op: str, kernel: str) -> None:
        __tracebackhide__ = True
        refusals.alert_nondeterministic(op, kernel)

    def race(self, kind: str, parties: list[tuple], memory: tuple) -> None:
        races.report(kind, parties, memory, live_frames())

    def unfinished_event(self, recorded: Site | None) -> NoReturn:
        __tracebackhide__ = True
        raise races.unfinished_event(recorded)

    def forbidden_in_capture(self, *violation: Any) -> NoReturn:
        __tracebackhide__ = True
        raise graph_refusals.forbidden(*violation)

    def freed_graph_input(self, *facts: Any) -> None:
        graph_refusals.freed_input(*facts)

    def out_of_memory(self, *figures: int) -> NoReturn:
        __tracebackhide__ = True
        raise shortage.error(shortage.Shortage(*figures), live_frames())

    def device_properties(self) -> bytes:
        try:
            return cuda_abi.device_properties(reporter.current().settings.profile)
        except ImportError:
            return b""

    def fatally_not_simulated(self, feature: str) -> NoReturn:
        process_exit.die_of(reporter.current().not_simulated_finding(feature))

    def host_access(self, device: int, size: int, origin: tuple) -> NoReturn:
        """Runs in the handler of the segmentation fault, and ends the process."""
        active, name = reporter.current(), f"cuda:{device}" if device >= 0 else "a GPU"
        finding = active.here(
            "host-access",
            f"host code touched the {'memory' if size else 'freed memory'} of a tensor on {name}",
            hint="on a GPU this is a segmentation fault; check each tensor's device before using "
            "its data_ptr(), as <devcheck/checks.h> does",
        )
        if size:
            culprit = active.explainer.culprit_at(Origin(*origin), name, f"{size} bytes")
            finding = dataclasses.replace(finding, culprit=culprit)
        process_exit.die_of(finding)
