"""Moving the modules that the tests make, once they are complete, as a GPU's user would."""

import dis
import itertools
import sys
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch
from torch.nn import Module

from _devcheck.blame import source
from _devcheck.blame.inspection import is_a
from _devcheck.blame.origin import Move

from .. import origins
from ..patching import Patch
from . import moving, roles

# By id, since a module's class may define equality.
_moves: dict[int, tuple[weakref.ref[Module], Move | None]] = {}


def _first_argument(frame: FrameType) -> object:
    names = frame.f_code.co_varnames
    first = source.variables(frame).get(names[0]) if names else None
    return first[0] if type(first) is tuple and first else first  # of a decorator's *args


def is_being_built(frames: Iterable[FrameType] | None = None) -> bool:
    """Whether the library is constructing a module. Most are built on the CPU, and moved later."""
    inner, _ = roles.split(roles.outwards(sys._getframe()) if frames is None else frames)
    return any(
        frame.f_code.co_name == "__init__" and is_a(_first_argument(frame), Module)
        for frame in inner
    )


def _tensors_of(module: Module) -> list[torch.Tensor]:
    return list(itertools.chain(Module.parameters(module), Module.buffers(module)))


def is_on_the_gpu(module: Module) -> bool:
    if tensors := _tensors_of(module):
        return all(tensor.is_cuda for tensor in tensors)
    return id(module) in _moves and _moves[id(module)][1] is origins.last_move(module)


def _remember_move(module: Module) -> None:
    key, forget = id(module), _moves.pop
    _moves[key] = weakref.ref(module, lambda _: forget(key, None)), origins.last_move(module)


def _promote(module: Module) -> None:
    with torch._C.DisableTorchFunction():
        if any(not tensor.is_cpu and tensor.get_device() for tensor in _tensors_of(module)):
            return  # it is on "meta", or on a GPU of the tests' choice
    kind = type(module)
    with moving.unnoticed():
        # Whichever the class has taught to move its other tensors.
        if kind.to is Module.to and kind.cuda is not Module.cuda:
            module.cuda()
        else:
            module.to("cuda")
    for each in Module.modules(module):
        _remember_move(each)


def _returned_modules(value: object) -> list[Module]:
    if type(value) is dict:
        value = list(value.values())
    members: Any = value if type(value) in (list, tuple) else [value]
    return [each for each in members if is_a(each, Module)]


class _Watch:
    """A profile function, as nothing else tells when the outermost constructor has returned."""

    def __init__(self) -> None:
        self.made: dict[FrameType, set[int]] = {}  # by the tests' calls that are running

    def __call__(self, frame: FrameType, event: str, value: object) -> None:
        if event != "return" or frame not in self.made:
            return
        made, own = self.made.pop(frame), _first_argument(frame)
        has_returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
        if has_returned and source.variables(frame).get("device") is None:
            for module in _returned_modules(own if value is None and id(own) in made else value):
                _promote(module)
        if not self.made:
            sys.setprofile(None)


def _call_by_the_tests(module: Module) -> FrameType | None:
    """The frame that they have called, and in which the module is being made."""
    callee = None
    for frame in roles.outwards(sys._getframe()):
        if roles.of_frame(frame) is roles.Role.TESTS and not (
            frame.f_code.co_name == "__init__" and _first_argument(frame) is module
        ):
            return callee
        callee = frame
    return None


def install() -> None:
    @Patch("torch.nn:Module.__init__", "--promote for modules").wrap
    def construct(original: Any, module: Module, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(module, *args, **kwargs)
        if torch.compiler.is_compiling() or not moving.may_promote():
            return
        if (frame := _call_by_the_tests(module)) is None:
            return
        if sys.getprofile() is None:
            sys.setprofile(_Watch())
        if isinstance(watch := sys.getprofile(), _Watch):  # or a profiler has the place
            watch.made.setdefault(frame, set()).add(id(module))
