"""What keeps a device's memory alive: the names of its tensors, and autograd's graphs."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from .holdings import Holding

_MOST_NODES = 50_000


def plain_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Itself, or those within a wrapper such as DTensor."""
    if not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        return [tensor]
    members = (each for each in vars(tensor).values() if isinstance(each, torch.Tensor))
    local = getattr(tensor, "_local_tensor", None)  # in a slot
    return [part for each in [*members, local] if each is not None for part in plain_tensors(each)]


def _gradient_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor.grad if tensor.is_leaf else None


@functools.cache
def _saved_fields(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _saved_by(node: Any) -> Iterator[torch.Tensor]:
    """Without unpacking, which would run the program's hooks or recompute a checkpoint."""
    kind: type = type(node)
    for field in _saved_fields(kind):
        try:
            saved = getattr(node, field)
        except RuntimeError:  # a backward pass has freed them
            continue
        for each in saved if isinstance(saved, tuple) else [saved]:
            if isinstance(data := getattr(each, "data", None), torch.Tensor):
                yield data


class Keepers:
    """Both tables are by the address of a storage."""

    def __init__(self, held: Iterable[Holding], address_of: Callable[[torch.Tensor], int]) -> None:
        self.names: dict[int, str] = {}
        self.graphs: dict[int, str] = {}  # the name of a tensor whose graph has saved it
        self._address_of = address_of
        self._nodes: set[Any] = set()
        holdings = list(held)
        for name, tensor, *_ in holdings:
            self._enter(self.names, tensor, name)
            if (gradient := _gradient_of(tensor)) is not None:
                self._enter(self.names, gradient, f"{name}.grad")
        # The newest first, since its graph takes in those of its ancestors.
        results = [each for each in holdings if each.value.grad_fn is not None]
        for name, tensor, *_ in sorted(results, key=lambda it: -it.value.grad_fn._sequence_nr()):
            self._walk(tensor.grad_fn, name)
        self._nodes.clear()

    def _enter(self, table: dict[int, str], tensor: torch.Tensor, name: str) -> None:
        for part in plain_tensors(tensor):
            table.setdefault(self._address_of(part), name)

    def _walk(self, root: Any, name: str) -> None:
        waiting = [root]
        while waiting and len(self._nodes) < _MOST_NODES:
            if (node := waiting.pop()) is not None and node not in self._nodes:
                self._nodes.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
                for tensor in _saved_by(node):
                    self._enter(self.graphs, tensor, name)


def common_name(names: Sequence[str]) -> str:
    """One name for several, such as `outputs[*]` or `model.layers.*`."""
    if len(set(names)) == 1:
        return names[0]
    general = list(dict.fromkeys(re.sub(r"(?<=[.[])[0-9]+\b", "*", name) for name in names))
    if len(general) == 1:
        return general[0]
    columns = zip(*(name.split(".")[:-1] for name in general), strict=False)
    stem = [parts[0] for parts in itertools.takewhile(lambda it: len(set(it)) == 1, columns)]
    if stem:
        return ".".join(stem).removesuffix(".*") + ".*"
    return ", ".join(general[:2]) + ", ..." * (len(general) > 2)
