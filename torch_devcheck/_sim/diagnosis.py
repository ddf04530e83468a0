"""Explaining an exception that nobody caught: one of ours, or a device error of PyTorch's own."""

import ast
import dataclasses
import re
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

import torch

from .._containers import find_tensors
from .._findings import source
from .._findings.explainer import Operand
from .._findings.record import KINDS, Finding
from . import autograd, reporting
from .native import native

_EXPLANATION = re.compile(r"^\w+\[(?:{})\] ".format("|".join(KINDS)), re.M)


@dataclasses.dataclass(frozen=True)
class Symptom:
    """A PyTorch message, and how to find the tensor that it is about.

    The pattern's group `on` is the culprit's device and `to` the right one. Without a `suspect`,
    the culprit is chosen from tensors on several devices.
    """

    pattern: str
    kind: str = "device-mismatch"
    suspect: Callable[[torch.Tensor], bool] | None = None
    variable: str = ""  # what PyTorch's code calls it
    hint: str | None = None
    wanted: str = "cpu"  # where a suspect belongs


def _is_moved_copy(tensor: torch.Tensor) -> bool:
    return tensor.grad_fn is not None and tensor.grad_fn.name().startswith("ToCopy")


def _on_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


_SYMPTOMS = [
    Symptom(
        r"can't convert (?P<on>cuda:\d+) device type tensor to numpy",
        suspect=_on_gpu,
        hint="NumPy reads host memory only; use .cpu() first, or .item() for a single number",
    ),
    Symptom(
        r"'lengths' argument should be a 1D CPU int64 tensor, but got \d+D cuda",
        suspect=_on_gpu,
        variable="lengths",
    ),
    Symptom(
        r"tensor_indices_or_sections to be on cpu|batch_sizes should always be on CPU",
        suspect=_on_gpu,
    ),
    Symptom(r"RNG state must be a torch.ByteTensor", suspect=_on_gpu, variable="new_state"),
    Symptom(
        r"module must have its parameters and buffers on device (?P<to>\S+) "
        r".* on device: (?P<on>\S+)",
        suspect=lambda tensor: True,
        variable="t",
        hint="DataParallel needs the module on device_ids[0]; move it, or reorder device_ids",
    ),
    Symptom(
        r"No backend type associated with device type (?P<on>cpu)",
        suspect=lambda tensor: True,
        wanted="cuda",
        hint='an NCCL group takes CUDA tensors only; move this one, or use "cpu:gloo,cuda:nccl"',
    ),
    Symptom(
        r"can't optimize a non-leaf Tensor",
        "moved-leaf",
        _is_moved_copy,
        "param",
        ".to() made a copy that is not a leaf; create it with both device= and requires_grad=True",
    ),
    Symptom(
        r"attempting to assign a gradient (with device type|located on device)",
        hint="a gradient must be on its tensor's device; assign grad.to(tensor.device)",
    ),
    Symptom(
        r"legacy constructor expects device type",
        hint="torch.FloatTensor and its like fix the device; use torch.tensor(..., device=...)",
    ),
    Symptom(
        r"deserialize object on CUDA device|invalid device ordinal|Invalid device id",
        "invalid-device",
        hint="choose an index below torch.cuda.device_count(), or simulate more with --devices",
    ),
    Symptom(
        r"Cannot re-initialize CUDA in forked subprocess|CUDA error: initialization error",
        "cuda-after-fork",
        hint="keep the workers on the CPU, or start them with the 'spawn' method",
    ),
    Symptom(
        r"^devcheck::|^check_out:|: expected `.*` on \S+.* but it is on"
        r"|attribute 'device' do not match"
    ),
    Symptom(
        r"(?i)same device|different devices?\b|Expected tensor.* to have (cpu|cuda) DeviceType"
    ),
]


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
            return reporting.ledger.claim_raised(_message(each))
        if isinstance(each, RuntimeError | TypeError | ValueError | AssertionError):
            with torch._C.DisableTorchFunction():
                if finding := _diagnose_pytorchs(each):
                    return finding
    return None


def _diagnose_pytorchs(error: Exception) -> Finding | None:
    steps = list(traceback.walk_tb(error.__traceback__))[::-1]
    frames = [frame for frame, _ in steps]
    sites = [(frame.f_code.co_filename, line) for frame, line in steps]
    location = reporting.explainer.place(
        next((s for s in sites if native.is_user_file(s[0])), None)
    )
    text = _message(error).partition(": ")[2]
    if finding := autograd.explain_invalid_gradient(text, frames):
        return dataclasses.replace(finding, location=location)

    for symptom in _SYMPTOMS:
        if not (match := re.search(symptom.pattern, text)):
            continue
        # A worker's error arrives inside its traceback; keep the line that matched.
        line = text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
        line = re.sub(r"^\w+Error: ", "", line).partition(". ")[0].rstrip(".")
        finding = Finding(symptom.kind, "error", line, location=location, hint=symptom.hint)
        if found := _find_culprit(symptom, match, steps):
            culprit, hint = reporting.explainer.blame(*found, frames)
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
                return reporting.explainer.choose(candidates)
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
