"""A call that the rules refuse: raised as CUDA would raise it, or counted by --keep-going."""

import contextlib
import dataclasses
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NoReturn

import torch

from _devcheck.blame.explainer import Operand, Origin
from _devcheck.findings.record import Finding

from .. import native
from ..rules.table import Rule
from . import cuda_messages, process_exit, reporter
from .reporter import explained, here, not_simulated

rules: dict[str, Rule] = {}
_errors_expected = 0


@contextlib.contextmanager
def expecting_errors() -> Iterator[None]:
    """Suspend --keep-going, for code that checks that an error is raised."""
    global _errors_expected
    _errors_expected += 1
    try:
        yield
    finally:
        _errors_expected -= 1


def _keeps_going() -> bool:
    return reporter.ledger.session.settings.keep_going and not _errors_expected


def _short_name(op: str) -> str:
    return op.removeprefix("aten::").partition(".")[0]


def _live_frames() -> list[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [
        frame
        for frame in frames
        if not str(frame.f_globals.get("__name__")).startswith("_devcheck.")
    ]


def misplaced_call(op: str, operands: Sequence[Operand], pytorchs_words: str) -> torch.device:
    """Raise for a placement error, or count it and return the device to carry on with."""
    __tracebackhide__ = True
    operand, wanted = reporter.explainer.choose(operands)

    def explain() -> Finding:
        with torch._C.DisableTorchFunction():  # the search meets every tensor that the user holds
            culprit, hint = reporter.explainer.blame(operand, wanted, _live_frames())
        problem = "but needs it on cpu" if wanted.type == "cpu" else f"the rest on {wanted}"
        message = f"{_short_name(op)} got `{operand.name}` on {culprit.device}, {problem}"
        if operand.role == "scalar" and operand.tensor.shape == (1,) and operand.tensor.is_cpu:
            hint = f"{hint}. " * bool(hint) + "Only a 0-dim CPU tensor counts as a scalar"
        return dataclasses.replace(here("device-mismatch", message, op, hint), culprit=culprit)

    # Neither can be repaired by running the op regardless.
    if not _keeps_going() or _short_name(op) in ("set_", "_pin_memory"):
        raise explained(RuntimeError, pytorchs_words, explain())
    reporter.ledger.add_lazily(
        (op, native.current_site(), native.origin(operand.tensor)[:2]), explain
    )
    if wanted.type == "cpu":
        return operands[0].tensor.device
    return wanted


def _wrong_generator(op: str, given: str) -> None:
    __tracebackhide__ = True
    needed = "cpu" if given == "cuda" else "cuda"
    finding = here(
        "wrong-generator",
        f"{_short_name(op)} got a {given} generator for a {needed} tensor",
        op,
        f'use torch.Generator("{needed}"), or draw on {given} and move the result',
    )
    if not _keeps_going():
        words = f"Expected a '{needed}' device type for generator but found '{given}'"
        raise explained(RuntimeError, words, finding)
    reporter.ledger.add(finding)


def _unverified(op: str, what: str) -> None:
    reason = {
        "kernel": "a CPU build of torch cannot tell whether its library has a CUDA kernel",
        "placement": "its arguments are on several devices, which only its CUDA kernel could judge",
    }[what]
    message = f"{op} ran on its CPU kernel; {reason}"
    if reporter.ledger.session.spool is None:
        warnings.warn(f"devcheck: unverified: {message}", stacklevel=3)
    reporter.ledger.add_lazily(
        (op, what, native.current_site()), lambda: here("unverified", message, op)
    )


class NativeReports:
    """What csrc/sim/support/reports.h calls."""

    def misplaced(
        self, op: str, described: list[tuple[str, torch.Tensor, str, bool]]
    ) -> torch.device:
        __tracebackhide__ = True
        operands, rule = (
            [Operand(*each) for each in described],
            rules.get(op.removeprefix("aten::")),
        )
        return misplaced_call(op, operands, cuda_messages.for_mismatch(op, rule, operands))

    def wrong_generator(self, op: str, given: str) -> None:
        __tracebackhide__ = True
        _wrong_generator(op, given)

    def unverified_kernel(self, op: str) -> None:
        _unverified(op, "kernel")

    def unverified_placement(self, op: str) -> None:
        _unverified(op, "placement")

    def not_simulated(self, op: str, feature: str) -> NoReturn:
        __tracebackhide__ = True
        raise not_simulated(feature, op)

    def forbidden_wait(self, op: str) -> NoReturn:
        __tracebackhide__ = True
        finding = here(
            "host-sync", f"{cuda_messages.describe_wait(op)}, which is forbidden here", op
        )
        words = "called a synchronizing CUDA operation"
        raise explained(RuntimeError, words, dataclasses.replace(finding, severity="error"))

    def missing_kernel(self, op: str, key: str) -> NoReturn:
        __tracebackhide__ = True
        message = f"{_short_name(op)} has no {key} kernel"
        finding = here("no-cuda-kernel", message, op, "move its inputs with .cpu()")
        raise explained(NotImplementedError, cuda_messages.for_missing_kernel(op, key), finding)

    def missing_dtype(self, op: str, dtype: torch.dtype, cxx_name: str) -> NoReturn:
        __tracebackhide__ = True
        name = _short_name(op)
        message = f"{name} has no CUDA kernel for {str(dtype).removeprefix('torch.')}"
        hint = "only the CPU has it; convert to float32 or float64, or compute on the CPU"
        finding = here("unsupported-dtype", message, op, hint)
        raise explained(
            NotImplementedError, cuda_messages.for_missing_dtype(name, cxx_name), finding
        )

    def host_access(self, device: int, size: int, origin: Origin) -> NoReturn:
        process_exit.on_host_access(device, size, origin)
