"""Finding the tensors inside nested containers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

Path = tuple[object, ...]
# The way to a value: that to its container, the text that selects it there, and its key.
_Trail = tuple[Any, str, object]

MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) | {"_flat_weights"}
_COLLECTIONS = (list, tuple, Mapping)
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
    if isinstance(container, (list, tuple)):
        return [(f"[{index}]", index, member) for index, member in enumerate(container)]
    if isinstance(container, Mapping):
        return [(f"[{key!r}]", key, member) for key, member in container.items()]
    names = [field.name for field in dataclasses.fields(container)]
    return [(f".{name}", name, getattr(container, name, None)) for name in names]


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
    pending: list[tuple[object, _Trail, bool]] = [(value, (None, name, None), False)]
    while pending:
        value, trail, is_host_side = pending.pop()
        if isinstance(value, torch.Tensor):
            found.append(Found(value, trail, is_host_side))
            continue
        is_opened = opens_modules and isinstance(value, torch.nn.Module)
        if (is_opened or is_container(value)) and _is_first_visit(value, seen):
            members = module_members(value) if is_opened else children(value)  # type: ignore[arg-type]
            for selector, key, member in members[::-1]:
                pending.append((member, (trail, selector, key), is_host_side_field(value, key)))
    return found
