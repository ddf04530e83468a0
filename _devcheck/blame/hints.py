"""Advice on a misplaced tensor. A hint is given only on evidence; the first that fits wins."""

import ast
import collections
import dataclasses
import re
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

import torch

from . import makers, source
from .holdings import Holding
from .inspection import MISSING, attributes, class_attribute, class_name, is_a
from .origin import Move, Origin, Site

_TOKENIZED = "a tokenizer or processor leaves its whole batch on the CPU"


class Hint(NamedTuple):
    text: str
    related: tuple[tuple[str, Site | None], ...] = ()


@dataclasses.dataclass(frozen=True)
class Evidence:
    device: torch.device
    wanted: torch.device
    origin: Origin
    holding: Holding | None = None
    move: Move | None = None  # of the holding's module
    frames: Sequence[FrameType] = ()
    unmoved_model: Holding | None = None  # the largest around the holding with nothing on a GPU

    @property
    def link(self) -> str:
        return self.holding.link if self.holding else ""

    @property
    def chosen_at(self) -> Site | None:
        """The line that chose the tensor's device."""
        return self.origin.root or self.origin.born


def _left_behind_by_a_move(evidence: Evidence) -> Hint | None:
    copied = evidence.origin.copied
    statement = source.statement_at(copied)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (copied and isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return None
    # Keeping the result helps only if that move went the right way.
    if call.func.attr not in ("to", evidence.wanted.type):
        return None
    receiver = source.evaluate(call.func.value, source.names_at(copied, evidence.frames))
    if is_a(receiver, torch.nn.Module) or (receiver is MISSING and evidence.link == "contained"):
        return _stale_copy(evidence)
    text = ast.unparse(call.func.value)
    return Hint(
        f"the result of {text}.{call.func.attr}() on line {copied[1]} is dropped, and a tensor "
        f"does not move in place; write {text} = {ast.unparse(call)}",
        (("its moved copy is dropped here", copied),),
    )


def _stale_copy(evidence: Evidence) -> Hint | None:
    if evidence.origin.copied and evidence.link in ("contained", "attribute"):
        return Hint(
            "this still refers to the tensor from before the move, which Module.to() replaced; "
            "read the buffer from the module each time"
        )
    return None


def _awaits_a_move(module: torch.nn.Module | None) -> bool:
    """Whether it has weights that somebody has yet to move."""
    stored = attributes(module)
    weights = stored["_parameters"] if type(stored.get("_parameters")) is dict else {}
    return any(type(each) is torch.nn.Parameter and each.is_cpu for each in weights.values())


def _made_too_late(evidence: Evidence) -> Hint | None:
    """Only a later move takes a module's tensors along, and here there was none."""
    move, holding = evidence.move, evidence.holding
    if holding is None or holding.link == "unregistered":
        return None
    if move is not None:
        is_late = evidence.origin.epoch >= move.epoch
    else:
        is_late = holding.link != "registered" and not _awaits_a_move(holding.module)
    hint = _maker(evidence) if is_late else None
    if is_late and holding.link != "registered":
        hint = hint or Hint("no later Module.to() moves it; create it on the other tensors' device")
    related = (("its module had already moved here", move and move.site),)
    return hint and hint._replace(related=related)


def _structure(evidence: Evidence) -> Hint | None:
    holding = evidence.holding
    if holding is None or holding.link == "":
        return None
    if holding.link == "state":
        if holding.parameter is not None and holding.parameter.device != evidence.device:
            return Hint(
                "the optimizer's state was made before its parameters moved; "
                "move the model first, then build the optimizer and load its state"
            )
        return None
    if evidence.device.type != "cpu":
        return None
    if late := _made_too_late(evidence):
        return late
    if holding.link == "attribute":
        attribute = holding.name.rpartition(".")[2]
        return Hint(
            "Module.to() does not move a plain attribute; "
            f'use self.register_buffer("{attribute}", ...)'
        )
    if holding.link == "unregistered":
        return Hint(
            "Module.to() does not see layers in a Python list or dict; "
            "use nn.ModuleList or nn.ModuleDict"
        )
    if holding.link == "contained":
        return _stale_copy(evidence) or Hint(
            "Module.to() does not move tensors inside a plain container or object; "
            "use self.register_buffer() or nn.ParameterList"
        )
    model = evidence.unmoved_model
    call = f"{_as_written(model)}.to(device)" if model else ".to(device) on it"
    return Hint(f"its module is not on {evidence.wanted}; call {call}")


def _as_written(module: Holding) -> str:
    *_, outermost = module, *module.owners()
    is_self = outermost.name == class_name(type(outermost.value))
    name = "model" + module.name.removeprefix(outermost.name) if is_self else module.name
    return re.sub(r"\.(\d+)\b", r"[\1]", name)


def _tokenized(evidence: Evidence) -> Hint | None:
    keywords = (each.arg for call in source.calls_at(evidence.chosen_at) for each in call.keywords)
    batch = evidence.holding.parent if evidence.holding else None
    if evidence.device.type != "cpu":
        return None
    kind = type(batch.value if batch else None)
    if (
        batch
        and collections.UserDict in type.mro(kind)
        and class_attribute(kind, "to") is not MISSING
    ):
        return Hint(f"{_TOKENIZED}; write {batch.name} = {batch.name}.to(device)")
    if "return_tensors" in keywords:
        return Hint(f"{_TOKENIZED}; call .to(device) on what it returns")
    return None


def _bare_cuda(evidence: Evidence) -> Hint | None:
    for call in source.calls_at(evidence.chosen_at) if evidence.device.type == "cuda" else ():
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        names_device = call.args or makers.has_keyword(call, "device")
        if makers.method_of(call) == "cuda" and not names_device:
            written = "a bare .cuda()"
        elif any(isinstance(each, ast.Constant) and each.value == "cuda" for each in arguments):
            written = '"cuda" without an index'
        else:
            continue
        return Hint(
            f"{written} means the current device, {evidence.device}; "
            "name the device, as in .to(x.device)"
        )
    return None


def _maker(evidence: Evidence) -> Hint | None:
    if not (site := evidence.chosen_at):
        return None
    names, calls = source.names_at(site, evidence.frames), source.calls_at(site)
    # A tensor that the line moves is not the one that stayed behind.
    for call in makers.unmoved(calls, names) if evidence.device.type == "cpu" else calls:
        name, role = makers.maker_of(call, names) or ("", "")
        if role == "load" and len(call.args) < 2 and not makers.has_keyword(call, "map_location"):
            return Hint(
                "torch.load() restores each tensor to the device it was saved from; "
                "pass map_location="
            )
        if evidence.device.type != "cpu":
            continue
        if makers.method_of(call) == "cpu":
            return Hint(f'.cpu() moved it to the host; move it back with .to("{evidence.wanted}")')
        if role == "cpu-only":
            return Hint(
                f"{name}() makes a CPU tensor whatever the default device; "
                "use torch.as_tensor(..., device=...)"
            )
        if makers.is_bare_factory(call, names):
            return Hint(
                f"{name}() has no device=, so it made a CPU tensor; pass the other tensors' device"
            )
    return None


def for_misplaced(evidence: Evidence) -> Hint | None:
    if evidence.wanted.type == "cpu":
        return Hint("this must be a CPU tensor; call .cpu() on it")
    advisers = (_left_behind_by_a_move, _structure, _tokenized, _bare_cuda, _maker)
    return next(filter(None, (advise(evidence) for advise in advisers)), None)


def is_bare_cuda(evidence: Evidence) -> bool:
    return _bare_cuda(evidence) is not None
