"""What is known of the lines that made CPU tensors: who chose that device, and in which call."""

import ast
import functools
import inspect
import os
import re
import sys
from collections.abc import Hashable, Iterable
from types import FrameType

import torch

from _devcheck.blame import source
from _devcheck.blame.origin import Site
from _devcheck.findings.record import Place

from .. import origins
from ..errors import reporter
from . import roles
from .roles import Role

# These pass no function mode.
_UNSEEN_MAKERS = re.compile(
    r"\b(from_numpy|frombuffer|load|(Float|Double|Half|Long|Int|Short|Bool|Byte)?Tensor)\("
)
# Lines that were given the device, as by device=self.device or a later .to(), and forgot nothing.
deliberate: set[Place | None] = set()
# For each line of the library that left the device out, the tests' call in which it last did.
last_calls: dict[Place | None, Hashable] = {}


@functools.cache
def place_of(site: Site | None) -> Place | None:
    return reporter.current().explainer.place(site)


def site_of(tensor: torch.Tensor) -> Site | None:
    """The line that chose its device."""
    origin = origins.origin_of(tensor)
    return origin.root or origin.born


def call_in(caller: FrameType | None) -> Hashable:
    return caller and (reporter.current().ledger.test, caller.f_code, caller.f_lasti)


def note_deliberate(tensor: torch.Tensor) -> None:
    site = site_of(tensor)
    # That the tests move one result of the library does not excuse its line.
    if site and (roles.of_file(site[0]) is Role.TESTS or roles.of_running_line() is Role.LIBRARY):
        deliberate.add(place_of(site))


def _first_names(calls: Iterable[ast.AST], functions: str) -> set[str]:
    """The variables that these calls pass first to a function whose name matches."""
    return {
        call.args[0].id
        for call in calls
        if isinstance(call, ast.Call) and call.args and isinstance(call.args[0], ast.Name)
        if re.fullmatch(functions, ast.unparse(call.func).rpartition(".")[2])
    }


@functools.cache
def converts_an_argument(place: Place) -> bool:
    """Whether the line makes a tensor of a list or array, where a CUDA tensor is taken as well."""
    site = os.path.join(reporter.current().ledger.session.root, place.file), place.line
    if not isinstance(function := source.scope_at(site), ast.FunctionDef):
        return False
    calls = source.calls_at(site)
    checked = _first_names(ast.walk(function), "isinstance|is_tensor|type")
    names = _first_names(calls, r"tensor|from_numpy|\w*Tensor") & checked
    names |= _first_names(calls, "as_tensor|asarray")
    return any(each.arg in names for each in ast.walk(function.args) if isinstance(each, ast.arg))


def defaults_to_the_cpu(place: Place) -> bool:
    """Not every line without an ancestor does: a tensor subclass's ops lose theirs."""
    if place in last_calls or _UNSEEN_MAKERS.search(place.source):
        return True
    return torch.compiler.is_compiling() and "device" not in place.source


def _offers_a_device(frame: FrameType) -> bool:
    code = frame.f_code
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return "device" in parameters or bool(code.co_flags & inspect.CO_VARKEYWORDS)


def note_default(tensor: torch.Tensor, was_given_none: bool) -> None:
    """The library has put it on the CPU, whatever the device of the rest."""
    inner, caller = roles.split(roles.outwards(sys._getframe()))
    # device=None is the tests' choice if they could have passed another.
    if was_given_none and inner and _offers_a_device(inner[-1]):
        note_deliberate(tensor)
    else:
        last_calls[place_of(site_of(tensor))] = call_in(caller)
