"""Calls that make tensors, known by the function that is called and not by its spelling."""

import ast
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import torch

from . import source

_ROLES = {
    # Makes a tensor on the default device, unless it is given another.
    "factory": r"tensor|as_tensor|asarray|zeros|ones|empty|full|eye|arange|linspace|logspace|rand"
    r"|randn|randint|randperm|\w+_window|tri[lu]_indices|sparse_\w+_tensor|r?fftfreq|scalar_tensor",
    "cpu-only": r"from_numpy|frombuffer|(Float|Double|Half|Long|Int|Bool|Byte)?Tensor",
    "load": r"load",
}


class Maker(NamedTuple):
    name: str  # torch.ones
    role: str


@functools.cache
def _makers() -> dict[int, Maker]:
    causal_mask = "generate_square_subsequent_mask"
    return {id(vars(torch.nn.Transformer)[causal_mask]): Maker(causal_mask, "factory")} | {
        id(value): Maker(f"{module.__name__}.{name}", role)
        for role, pattern in _ROLES.items()
        for module in (torch.fft, torch)  # the last wins, for a name that both have
        for name, value in list(vars(module).items())
        if re.fullmatch(pattern, name)
    }


def maker_of(call: ast.Call, names: source.Names) -> Maker | None:
    return _makers().get(id(source.evaluate(call.func, names)))


def has_keyword(call: ast.Call, name: str) -> bool:
    """Or may have it, among **keywords."""
    return any(keyword.arg in (name, None) for keyword in call.keywords)


def method_of(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def unmoved(calls: Iterable[ast.Call], names: source.Names) -> list[ast.Call]:
    """Those whose result is not at once sent to a GPU by another of them."""
    calls, moved = list(calls), set()
    for call in calls:
        targets = [source.evaluate(each, names) for each in call.args[:1]]
        stays = any(type(t) is torch.dtype or (type(t) is str and t == "cpu") for t in targets)
        is_told = (targets and not stays) or has_keyword(call, "device")
        if method_of(call) == "cuda" or (method_of(call) == "to" and is_told):
            moved |= set(map(id, ast.walk(call.func)))
    return [call for call in calls if id(call) not in moved]


def is_bare_factory(call: ast.Call, names: source.Names) -> bool:
    """Whether `call` makes a tensor without saying on which device."""
    maker = maker_of(call, names)
    return maker is not None and maker.role == "factory" and not has_keyword(call, "device")
