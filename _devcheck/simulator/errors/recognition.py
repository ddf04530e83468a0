"""Explaining an exception that nobody caught: one of ours, or a device error of PyTorch's own."""

import ast
import dataclasses
import re
import traceback
from collections.abc import Iterator
from types import FrameType

import torch

from _devcheck.blame import source
from _devcheck.blame.explainer import Operand
from _devcheck.findings.record import KINDS, Finding
from _devcheck.support.containers import find_tensors

from .. import native
from . import gradients, reporter
from .patterns import SYMPTOMS, Symptom

_EXPLANATION = re.compile(r"^\w+\[(?:{})\] ".format("|".join(KINDS)), re.M)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    pending = [error]
    while pending:
        error = pending.pop()
        if error is not None and not any(error is each for each in seen):
            seen.append(error)
            yield error
            # An error that was caught and replaced counts only if the program says `from`.
            pending.append(error.__context__ if isinstance(error, SystemExit) else error.__cause__)
            pending += (
                getattr(error, "exceptions", ()) if isinstance(error, BaseExceptionGroup) else ()
            )


def is_explained(error: BaseException) -> bool:
    """Whether the message already carries an explanation."""
    return _EXPLANATION.search(_message(error)) is not None


def _message(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error))


def diagnose(error: BaseException) -> Finding | None:
    for each in _chain(error):
        if is_explained(each):
            return reporter.ledger.claim_raised(_message(each))
        if isinstance(each, RuntimeError | TypeError | ValueError | AssertionError):
            with torch._C.DisableTorchFunction():
                if finding := _diagnose_pytorchs(each):
                    return finding
    return None


def _diagnose_pytorchs(error: Exception) -> Finding | None:
    steps = list(traceback.walk_tb(error.__traceback__))[::-1]
    frames = [frame for frame, _ in steps]
    sites = [(frame.f_code.co_filename, line) for frame, line in steps]
    location = reporter.explainer.place(next((s for s in sites if native.is_user_file(s[0])), None))
    text = _message(error).partition(": ")[2]
    if finding := gradients.explain_invalid_gradient(text, frames):
        return dataclasses.replace(finding, location=location)

    for symptom in SYMPTOMS:
        if not (match := re.search(symptom.pattern, text)):
            continue
        # A worker's error arrives inside its traceback; keep the line that matched.
        line = text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
        line = re.sub(r"^\w+Error: ", "", line).partition(". ")[0].rstrip(".")
        finding = Finding(symptom.kind, "error", line, location=location, hint=symptom.hint)
        if found := _find_culprit(symptom, match, steps):
            culprit, hint = reporter.explainer.blame(*found, frames)
            return dataclasses.replace(finding, culprit=culprit, hint=symptom.hint or hint)
        if symptom.hint and symptom.kind != "moved-leaf":
            return finding
    return None


def _find_culprit(
    symptom: Symptom, match: re.Match[str], steps: list[tuple[FrameType, int]]
) -> tuple[Operand, torch.device] | None:
    if symptom.kind not in ("device-mismatch", "moved-leaf"):
        return None
    groups = match.groupdict()
    for frame, line in steps:
        operands = _operands_in(frame, line)
        if symptom.suspect:
            suspects = [
                each
                for each in operands
                if symptom.suspect(each.tensor)
                and groups.get("on") in (None, str(each.tensor.device))
            ]
            if suspects:
                chosen = min(suspects, key=lambda each: each.name != symptom.variable)
                return chosen, torch.device(groups.get("to") or symptom.wanted)
            continue
        placed = [each for each in operands if each.tensor.is_cuda or each.tensor.dim() > 0]
        for candidates in (placed, operands):
            if len({each.tensor.device for each in candidates}) > 1:
                return reporter.explainer.choose(candidates)
    return None


def _operands_in(frame: FrameType, line: int) -> list[Operand]:
    """The tensors that the failing statement names and, in a library, the function's variables."""
    file = frame.f_code.co_filename
    named = {
        ast.unparse(node): source.evaluate(node, frame)
        for node in source.expressions_at((file, line))
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
    }
    if not native.is_user_file(file):
        named.update(
            (k, v) for k, v in source.variables(frame).items() if isinstance(v, torch.Tensor)
        )
    return [
        Operand("" if found.name == "self" else found.name, found.tensor)
        for name, value in named.items()
        if isinstance(value, torch.Tensor | list | tuple)
        for found in find_tensors(value, name)
        if found.tensor.is_cpu or found.tensor.is_cuda
    ]
