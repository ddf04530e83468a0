"""Finding the tensors inside nested containers."""

import dataclasses
from collections.abc import Mapping

import torch

Path = tuple[object, ...]


@dataclasses.dataclass(frozen=True)
class Found:
    name: str  # as the user would type it: result[0].logits
    path: Path  # the indices, keys and field names that lead to it
    tensor: torch.Tensor


def children(container: object) -> list[tuple[str, object, object]]:
    """Each member of a container as (the text that selects it, its key, the member)."""
    if container is None or isinstance(container, int | float | str | torch.dtype | torch.device):
        return []  # early, because torch 2.11's dynamo cannot trace is_dataclass on these
    if isinstance(container, tuple) and hasattr(container, "_fields"):
        return [(f".{field}", field, getattr(container, field)) for field in container._fields]
    if isinstance(container, list | tuple):
        return [(f"[{index}]", index, member) for index, member in enumerate(container)]
    if isinstance(container, Mapping):
        return [(f"[{key!r}]", key, member) for key, member in container.items()]
    if dataclasses.is_dataclass(container) and not isinstance(container, type):
        names = [field.name for field in dataclasses.fields(container)]
        return [(f".{name}", name, getattr(container, name, None)) for name in names]
    return []


def find_tensors(
    value: object, name: str, path: Path = (), parents: tuple[object, ...] = ()
) -> list[Found]:
    if isinstance(value, torch.Tensor):
        return [Found(name, path, value)]
    found: list[Found] = []
    if not any(value is parent for parent in parents):
        for selector, key, member in children(value):
            found += find_tensors(member, name + selector, (*path, key), (*parents, value))
    return found
