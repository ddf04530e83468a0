"""Which finding an exception is: one of ours, or a device error that PyTorch raised itself."""

import ast
import dataclasses
import os
import re
import traceback
from collections.abc import Iterator
from types import FrameType

import torch

from _devcheck.blame import source
from _devcheck.blame.explainer import Operand
from _devcheck.blame.holdings import Holding, Search
from _devcheck.blame.inspection import class_attribute, is_a
from _devcheck.findings.kinds import KINDS
from _devcheck.findings.record import Finding, Place, Related
from _devcheck.support.folders import PACKAGE

from .. import native, origins
from . import gradients, reporter
from .patterns import PATTERNS, Pattern
from .reporter import ATTRIBUTE, AttachedFinding, attached_to

RAISED_AS = (RuntimeError, TypeError, ValueError, AssertionError)
_EXPLANATION = re.compile(r"^\w+\[(?:{})\] ".format("|".join(KINDS)), re.M)
_BUDGET_FOR_OPERANDS = 2000


def message_of(error: BaseException) -> str:
    """Not str(error), which may be the program's code."""
    return " ".join(each for each in error.args if type(each) is str)


def is_second_hand(error: BaseException) -> bool:
    """Whether it quotes another exception, as workers' and replicas' errors do."""
    text, earlier = message_of(error), error.__context__
    if earlier is not None and (quoted := message_of(earlier)) not in ("", text) and quoted in text:
        return True
    return "Traceback (most recent call last)" in text or _EXPLANATION.search(text) is not None


def chain(error: BaseException) -> Iterator[tuple[BaseException, bool]]:
    """It and the exceptions behind it, each with whether the program named it as a cause."""
    seen: set[int] = set()
    pending: list[tuple[BaseException | None, bool]] = [(error, True)]
    while pending:
        each, is_cause = pending.pop()
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            yield each, is_cause
            pending.append((each.__context__, is_cause and is_a(each, SystemExit)))
            pending.append((each.__cause__, is_cause))
            if is_a(each, BaseExceptionGroup):
                pending += [(member, is_cause) for member in reversed(each.exceptions)]


def relayed(error: BaseException) -> Finding | None:
    """The finding whose exception this one quotes. By text, as that is all that workers hand on."""
    if not is_second_hand(error):
        return None
    text = message_of(error)
    candidates = list(reporter.current().ledger.raised_with(text))
    # PyTorch's own message is the same on every line, but a quoted traceback names the line.
    on_their_line = (f for f in candidates if f.location and f"line {f.location.line}," in text)
    return next(on_their_line, None) or next(iter(candidates), None)


def recognise(error: BaseException) -> AttachedFinding | None:
    """Looks at this exception alone, and leaves the answer on it."""
    attached = attached_to(error)
    if attached is not None and attached.finding is not None:
        return attached
    if finding := relayed(error):
        place = _location(_steps(error))
        if place and place != finding.location:
            related = (*finding.related, Related("it reached the program here", place))
            finding = dataclasses.replace(finding, related=related)
        attached = AttachedFinding(finding, is_relayed=True)
    elif is_a(error, (*RAISED_AS, ImportError)) and not is_explained(error):
        with torch._C.DisableTorchFunction():
            if finding := _explain_pytorchs(error):
                finding = reporter.current().screen(finding, [frame for frame, _ in _steps(error)])
        attached = AttachedFinding(finding)
    if attached is None or attached.finding is None:
        return None
    vars(error)[ATTRIBUTE] = attached
    return attached


def is_explained(error: BaseException) -> bool:
    """Whether the message already carries an explanation."""
    return _EXPLANATION.search(message_of(error)) is not None


def findings_in(error: BaseException) -> list[tuple[BaseException, AttachedFinding, Finding]]:
    """The findings that `error` ends with, those that it hides included."""
    found: dict[object, tuple[BaseException, AttachedFinding, Finding]] = {}
    # The earliest first, so that an exception which quotes another finds it on record.
    for each, is_cause in reversed(list(chain(error))):
        attached = note_raised(each)
        # A program may well try something that is not simulated, and then fail for its own reasons.
        if attached and attached.finding and (is_cause or attached.finding.kind != "not-simulated"):
            found.setdefault(attached.finding.identity, (each, attached, attached.finding))
    causes = [each for each, is_cause in chain(error) if is_cause and attached_to(each) is None]
    for each in [] if found else causes:
        if finding := reporter.current().doubt_error(each):
            reporter.current().attach(each, finding)
            return [(each, vars(each)[ATTRIBUTE], finding)]
    return list(found.values())


def note_raised(error: BaseException) -> AttachedFinding | None:
    """Recognise it and, if this is the first we see of one of PyTorch's, put it on record."""
    is_new = attached_to(error) is None
    attached = recognise(error)
    if is_new and attached and attached.finding and not attached.is_relayed:
        first_line = message_of(error).strip().partition("\n")[0]
        reporter.current().ledger.add(attached.finding, "raised", first_line)
    return attached


def _steps(error: BaseException) -> list[tuple[FrameType, int]]:
    """From the innermost outwards."""
    steps = list(traceback.walk_tb(error.__traceback__))[::-1]
    # The traceback of an error that was caught ends at its handler.
    if steps and (caller := steps[-1][0].f_back):
        steps += traceback.walk_stack(caller)
    return steps


def _location(steps: list[tuple[FrameType, int]]) -> Place | None:
    return reporter.current().explainer.place(origins.user_site(steps))


def _explain_pytorchs(error: BaseException) -> Finding | None:
    text = message_of(error)
    matches = [(pattern, match) for pattern in PATTERNS if (match := re.search(pattern.text, text))]
    # pytest's account of a failed assert may quote any message.
    if text.startswith("assert ") or not (matches or gradients.is_invalid_gradient(text)):
        return None
    explainer, steps = reporter.current().explainer, _steps(error)
    frames, location = [frame for frame, _ in steps], _location(steps)
    # Dynamo may yet recover from it, and what it lets out is explained in compilers/dynamo.
    if any(frame.f_globals.get("__name__") == "torch._dynamo.convert_frame" for frame in frames):
        return None
    if finding := gradients.explain_invalid_gradient(text, frames):
        return dataclasses.replace(finding, location=location)

    for pattern, match in matches:
        # A worker's error arrives inside its traceback; keep the line that matched.
        line = text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
        line = re.sub(r"^\w*Error: ", "", line).partition(". ")[0].rstrip(".")
        related = tuple(_places_in(match, pattern.roles))
        finding = Finding.of(
            pattern.kind,
            pattern.message or line,
            location=location,
            hint=pattern.hint,
            related=related,
        )
        theirs = [
            it for it in steps if not it[0].f_code.co_filename.startswith(f"{PACKAGE}{os.sep}")
        ]
        if found := _find_culprit(pattern, match, theirs):
            return explainer.blame(finding, *found, frames).finding
        if not pattern.needs_culprit:
            return finding
    return None


def _places_in(match: re.Match[str], roles: tuple[str, ...]) -> Iterator[Related]:
    for number, role in enumerate(roles, 1):
        file, line = match.group(f"file{number}", f"line{number}")
        if file and (place := reporter.current().explainer.place((file, int(line)))):
            yield Related(role, place)


def _find_culprit(
    pattern: Pattern, match: re.Match[str], steps: list[tuple[FrameType, int]]
) -> tuple[Operand, torch.device] | None:
    if pattern.kind not in ("device-mismatch", "moved-leaf"):
        return None
    groups = match.groupdict()
    for frame, line in steps:
        operands = _operands_in(frame, line)
        if pattern.suspect:
            suspects = [
                each
                for each in operands
                if pattern.suspect(each.tensor)
                and groups.get("on") in (None, str(each.tensor.device))
            ]
            if suspects:
                chosen = min(suspects, key=lambda each: each.name != pattern.variable)
                return chosen, torch.device(groups.get("to") or pattern.wanted)
            continue
        placed = [each for each in operands if each.tensor.is_cuda or each.tensor.dim() > 0]
        for candidates in (placed, operands):
            if len({each.tensor.device for each in candidates}) > 1:
                return reporter.current().explainer.choose(candidates)
    return None


def _is_safe_to_ask(tensor: torch.Tensor) -> bool:
    """Whether its class leaves to PyTorch the questions that blame asks."""
    return all(
        class_attribute(type(tensor), name) is class_attribute(torch.Tensor, name)
        for name in ("device", "dtype", "shape", "is_cuda", "is_cpu", "dim")
    )


def _operands_in(frame: FrameType, line: int) -> list[Operand]:
    """The tensors that the failing statement names and, in a library, the function's variables."""
    file, names = frame.f_code.co_filename, source.names_in(frame)
    named = {
        ast.unparse(node): source.evaluate(node, names)
        for node in source.expressions_at((file, line))
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
    }
    if not native.is_user_file(file):
        named.update((k, v) for k, v in source.variables(frame).items() if is_a(v, torch.Tensor))
    search = Search(_BUDGET_FOR_OPERANDS)
    return [
        Operand("" if found.name == "self" else found.name, found.value)
        for name, value in named.items()
        if is_a(value, (torch.Tensor, list, tuple))
        for found in search.tensors([Holding(name, value)], {})
        if not found.link and _is_safe_to_ask(found.value)
        if found.value.is_cpu or found.value.is_cuda
    ]
