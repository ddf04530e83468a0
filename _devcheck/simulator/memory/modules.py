"""For the memory and time reports: a number for each module, and the name that it has in its model.

The native side finds the module that is running among the interpreter's frames, so no hook is
needed, which torch.compile would trace.
"""

import collections
import dataclasses
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules import module as hooks

from .. import native
from ..patching import Patch

_WRAPPERS = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_orig_mod")


@dataclasses.dataclass
class _Place:
    """It outlasts its module."""

    kind: str  # its class's name
    name: str  # in its parent, or else its kind
    parent: int = 0


_places = [_Place("", "")]
# By id, since a module's class may define equality. A weak reference to a parameter would make
# swap_tensors refuse it.
_live: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
_numbers: dict[int, int] = {}


def number_of(module: Module) -> int:
    if _live.get(id(module)) is not module:
        _live[id(module)], _numbers[id(module)] = module, len(_places)
        native.number_module(id(module), len(_places))
        _places.append(_Place(type(module).__name__, type(module).__name__))
    return _numbers[id(module)]


def _ancestry(number: int) -> Iterator[int]:
    while number:
        yield number
        number = _places[number].parent


def _adopt(parent: Module, name: str, child: Module | None) -> None:
    """The first parent stays, since a slice of a ModuleList is a new one."""
    if torch.compiler.is_dynamo_compiling() or not isinstance(child, Module):
        return
    if not _places[number := number_of(child)].parent and number not in _ancestry(
        number_of(parent)
    ):
        _places[number] = _Place(type(child).__name__, name, number_of(parent))


def _remember(module: Module, *_: object) -> None:
    if not torch.compiler.is_dynamo_compiling():
        number_of(module)


def parameters() -> Iterator[tuple[int, torch.Tensor]]:
    """Each after its module's number."""
    for module in list(_live.values()):
        for each in list(vars(module).get("_parameters", {}).values()):
            if each is not None:
                yield number_of(module), each


def _pattern(names: set[str]) -> str:
    """A `*` would seem to cover the siblings of other classes that lie between a few."""
    if len(names) == 1:
        return min(names)
    numbers = sorted(map(int, names))
    has_gaps = numbers[-1] - numbers[0] >= len(numbers)
    return f"{{{','.join(map(str, numbers))}}}" if has_gaps and len(numbers) <= 4 else "*"


def folded(numbers: Collection[int]) -> Iterator[tuple[str, int, list[int]]]:
    """Repeated layers as one: its name, how many there are, and their numbers."""
    groups: dict[object, dict[int, tuple[str, ...]]] = collections.defaultdict(dict)
    for number in numbers if any(numbers) else ():
        places = [_places[each] for each in _ancestry(number)][::-1]
        places = [each for each in places if each.name not in _WRAPPERS]
        # Numbered siblings are repeats if they are of one class.
        role = tuple((each.kind,) if each.name.isdigit() else each.name for each in places)
        groups[role][number] = tuple(each.name for each in places)
    for same in groups.values():
        paths = set(same.values())
        levels = zip(*paths, strict=True)
        name = ".".join(_pattern(set(names)) for names in levels)
        yield name, len(paths), list(same)


def install() -> None:
    hooks.register_module_parameter_registration_hook(_remember)
    hooks.register_module_module_registration_hook(_adopt)
    Patch("torch.nn:Module", "memory by module").edit(
        lambda it: native.set_module_call(it._wrapped_call_impl.__code__)
    )

    @Patch("torch.nn:Module.__setstate__", "the memory of copied modules").wrap
    def copied(original: Any, module: Module, state: Any) -> None:
        original(module, state)
        _remember(module)
        for name, child in vars(module).get("_modules", {}).items():
            _adopt(module, name, child)
