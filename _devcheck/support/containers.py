"""Finding the tensors inside nested containers."""

import collections
import dataclasses
import sys
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

Path = tuple[object, ...]
# The way to a value: that to its container, the text that selects it there, and its key.
_Trail = tuple[Any, str, object]

MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) | {"_flat_weights"}
_SEQUENCES = (list, tuple, collections.deque, set, frozenset)
_COLLECTIONS = (*_SEQUENCES, Mapping)
_LIBRARIES = frozenset([*sys.stdlib_module_names, "torch", "numpy"])
# An object may lead to all that the program holds, so only so much of it is looked at.
_MOST_NESTED_OBJECTS, _MOST_MEMBERS = 3, 1024
_PLAIN = (int, float, str, torch.dtype, torch.device)


@dataclasses.dataclass(frozen=True)
class Found:
    tensor: torch.Tensor
    trail: _Trail
    is_host_side: bool = False  # by its container's own rules

    def _steps(self) -> list[_Trail]:
        steps = [self.trail]
        while steps[-1][0] is not None:
            steps.append(steps[-1][0])
        return steps[::-1]

    @property
    def name(self) -> str:
        """As the user would type it: result[0].logits"""
        return "".join([selector for _, selector, _ in self._steps()])

    @property
    def path(self) -> Path:
        """The indices, keys and field names that lead to it."""
        return tuple([key for _, _, key in self._steps()[1:]])


def is_host_side_field(container: object, key: object) -> bool:
    return issubclass(type(container), PackedSequence) and key == "batch_sizes"


def is_container(value: object) -> bool:
    if value is None or isinstance(value, _PLAIN):
        return False  # early, because torch 2.11's dynamo cannot trace is_dataclass on these
    if isinstance(value, _COLLECTIONS):
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def children(container: Any) -> list[tuple[str, object, object]]:
    """Each member of a container as (the text that selects it, its key, the member)."""
    if not is_container(container):
        return []
    if isinstance(container, tuple) and hasattr(container, "_fields"):
        return [(f".{field}", field, getattr(container, field)) for field in container._fields]
    if isinstance(container, _SEQUENCES):
        return [(f"[{index}]", index, member) for index, member in enumerate(container)]
    if isinstance(container, Mapping):
        return [(f"[{key!r}]", key, member) for key, member in container.items()]
    names = [field.name for field in dataclasses.fields(container)]
    return [(f".{name}", name, getattr(container, name, None)) for name in names]


def is_record(value: object) -> bool:
    """Whether it is an object of the program's own, such as a batch."""
    if value is None or isinstance(value, (*_PLAIN, type, torch.nn.Module)):
        return False
    is_own = type(value).__module__.partition(".")[0] not in _LIBRARIES
    return is_own or isinstance(value, types.SimpleNamespace)


def _attributes(record: object) -> list[tuple[str, object, object]]:
    """What it stores. No property runs."""
    stored = dict(record.__dict__) if type(record).__dictoffset__ else {}
    for kind in type(record).__mro__:
        slots = kind.__dict__.get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__"):
                stored[name] = getattr(record, name, None)
    return [(f".{name}", name, value) for name, value in stored.items()]


def _is_recomputed(module: torch.nn.Module, name: str) -> bool:
    """Pruning and the weight and spectral norms leave a stale tensor until the next call."""
    return f"{name}_orig" in module._parameters or f"{name}_v" in module._parameters


def module_members(module: torch.nn.Module) -> list[tuple[str, object, object]]:
    """As `children`, through all submodules, and with the attributes that ``.to()`` skips."""
    members: list[tuple[str, object, object]] = []
    for prefix, each in module.named_modules():
        # torch 2.11's dynamo cannot list a module's attributes.
        stored = {} if torch.compiler.is_dynamo_compiling() else vars(each)
        plain = [
            (name, value)
            for name, value in stored.items()
            if name not in MODULE_INTERNALS and not _is_recomputed(each, name)
        ]
        for name, value in [*each._parameters.items(), *each._buffers.items(), *plain]:
            if isinstance(value, torch.Tensor) or is_container(value):
                path = f"{prefix}.{name}" if prefix else name
                members.append((f".{path}", path, value))
    return members


def _is_first_visit(container: object, seen: dict[int, object]) -> bool:
    if torch.compiler.is_compiling():  # dynamo has no id() for every container
        if any(container is each for each in seen.values()):
            return False
        seen[len(seen)] = container
        return True
    is_first = id(container) not in seen
    seen[id(container)] = container
    return is_first


def find_tensors(value: object, name: str, opens_modules: bool = False) -> list[Found]:
    """In order. A container that is reached in several ways is opened once."""
    if type(value) is torch.Tensor:
        return [Found(value, (None, name, None), False)]
    found: list[Found] = []
    seen: dict[int, object] = {}
    # Each with the number of objects that it lies in; None in a module, whose objects are its own.
    pending: list[tuple[object, _Trail, bool, int | None]] = [(value, (None, name, None), False, 0)]
    while pending:
        value, trail, is_host_side, depth = pending.pop()
        opener: Any = None
        if isinstance(value, torch.Tensor):
            found.append(Found(value, trail, is_host_side))
        elif is_container(value):
            if not (depth and isinstance(value, _COLLECTIONS) and len(value) > _MOST_MEMBERS):
                opener = children
        elif isinstance(value, torch.nn.Module):
            opener, depth = module_members if opens_modules and not depth else None, None
        elif depth is not None and depth < _MOST_NESTED_OBJECTS and is_record(value):
            opener, depth = _attributes, depth + 1
        if opener is not None and _is_first_visit(value, seen):
            for selector, key, member in opener(value)[::-1]:
                is_host_side = is_host_side_field(value, key)
                pending.append((member, (trail, selector, key), is_host_side, depth))
    return found
