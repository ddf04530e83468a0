"""Advice on a misplaced tensor. A hint is given only on evidence; the first that fits wins."""

import ast
import dataclasses
import re
from collections.abc import Sequence
from types import FrameType

import torch

from . import source
from .holdings import Holding
from .source import Site

_FACTORIES = re.compile(
    r"torch\.(tensor|as_tensor|asarray|zeros|ones|empty|full|eye|arange|linspace|logspace|rand|randn"
    r"|randint|randperm|\w+_window|tri[lu]_indices|sparse_\w+_tensor|fft\.r?fftfreq|scalar_tensor)"
)
_CPU_ONLY_MAKERS = re.compile(
    r"torch\.(from_numpy|frombuffer|(Float|Double|Half|Long|Int|Bool|Byte)?Tensor)"
)


@dataclasses.dataclass(frozen=True)
class Evidence:
    device: torch.device
    wanted: torch.device
    born: Site | None
    root: Site | None
    copied: Site | None  # where it was last copied to another device
    holding: Holding | None
    frames: Sequence[FrameType]

    @property
    def link(self) -> str:
        return self.holding.link if self.holding else ""

    @property
    def calls(self) -> list[tuple[str, ast.Call]]:
        """The calls on the line that chose the tensor's device."""
        return source.calls_at(self.root or self.born)


def is_bare_factory(call: ast.Call) -> bool:
    """Whether `call` makes a tensor without saying on which device."""
    keywords = {keyword.arg for keyword in call.keywords}
    return bool(_FACTORIES.fullmatch(ast.unparse(call.func))) and not keywords & {"device", None}


def _left_behind_by_a_move(evidence: Evidence) -> str | None:
    statement = source.statement_at(evidence.copied)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (
        evidence.copied and isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
    ):
        return None
    if call.func.attr not in ("to", "cuda", "cpu"):
        return None
    file, line = evidence.copied
    frames = [frame for frame in evidence.frames if frame.f_code.co_filename == file]
    receivers = [source.evaluate(call.func.value, frame) for frame in frames]
    receiver = next((each for each in receivers if each is not source.MISSING), None)
    if isinstance(receiver, torch.nn.Module) or (receiver is None and evidence.link == "contained"):
        return _stale_copy(evidence)
    text = ast.unparse(call.func.value)
    return (
        f"the result of {text}.{call.func.attr}() on line {line} is dropped, and a tensor does not "
        f"move in place; write {text} = {ast.unparse(call)}"
    )


def _stale_copy(evidence: Evidence) -> str | None:
    if evidence.copied and evidence.link in ("contained", "attribute"):
        return (
            "this still refers to the tensor from before the move, which Module.to() replaced; "
            "read the buffer from the module each time"
        )
    return None


def _structure(evidence: Evidence) -> str | None:
    holding = evidence.holding
    if holding is None or holding.link == "":
        return None
    if holding.link == "state":
        if holding.parameter is not None and holding.parameter.device != evidence.device:
            return (
                "the optimizer's state was made before its parameters moved; "
                "move the model first, then build the optimizer and load its state"
            )
        return None
    if evidence.device.type != "cpu":
        return None
    if holding.link == "attribute":
        attribute = holding.name.rpartition(".")[2]
        return (
            "Module.to() does not move a plain attribute; "
            f'use self.register_buffer("{attribute}", ...)'
        )
    if holding.link == "unregistered":
        return (
            "Module.to() does not see layers in a Python list or dict; "
            "use nn.ModuleList or nn.ModuleDict"
        )
    if holding.link == "contained":
        return _stale_copy(evidence) or (
            "Module.to() does not move tensors inside a plain container or object; "
            "use self.register_buffer() or nn.ParameterList"
        )
    return f'its module is not on {evidence.wanted}; call .to("{evidence.wanted}") on it'


def _bare_cuda(evidence: Evidence) -> str | None:
    for function, call in evidence.calls if evidence.device.type == "cuda" else ():
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        names_device = call.args or any(
            keyword.arg in ("device", None) for keyword in call.keywords
        )
        if function.endswith(".cuda") and not names_device:
            written = "a bare .cuda()"
        elif any(isinstance(each, ast.Constant) and each.value == "cuda" for each in arguments):
            written = '"cuda" without an index'
        else:
            continue
        return (
            f"{written} means the current device, {evidence.device}; "
            "name the device, as in .to(x.device)"
        )
    return None


def _maker(evidence: Evidence) -> str | None:
    for function, call in evidence.calls:
        keywords = {keyword.arg for keyword in call.keywords}
        if (
            function == "torch.load"
            and len(call.args) < 2
            and not keywords & {"map_location", None}
        ):
            return (
                "torch.load() restores each tensor to the device it was saved from; "
                "pass map_location="
            )
        if evidence.device.type != "cpu":
            continue
        if function.endswith(".cpu"):
            return f'.cpu() moved it to the host; move it back with .to("{evidence.wanted}")'
        if _CPU_ONLY_MAKERS.fullmatch(function):
            return (
                f"{function}() makes a CPU tensor whatever the default device; "
                "use torch.as_tensor(..., device=...)"
            )
        if is_bare_factory(call):
            return (
                f"{function}() has no device=, so it made a CPU tensor; "
                "pass the other tensors' device"
            )
    return None


def for_misplaced(evidence: Evidence) -> str | None:
    if evidence.wanted.type == "cpu":
        return "this must be a CPU tensor; call .cpu() on it"
    hints = (hint(evidence) for hint in (_left_behind_by_a_move, _structure, _bare_cuda, _maker))
    return next(filter(None, hints), None)


def is_bare_cuda(evidence: Evidence) -> bool:
    return _bare_cuda(evidence) is not None
