"""What keeps a device's memory alive: the names of its tensors, and autograd's graphs."""

import collections
import functools
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from .holdings import Holding
from .inspection import is_a

_MOST_NODES = 50_000


def plain_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Itself, or those within a wrapper such as DTensor."""
    if not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        return [tensor]
    members = (each for each in vars(tensor).values() if isinstance(each, torch.Tensor))
    local = getattr(tensor, "_local_tensor", None)  # in a slot
    return [part for each in [*members, local] if each is not None for part in plain_tensors(each)]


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


class Retainers:
    """Its tables are by the address of a storage."""

    def __init__(self, held: Iterable[Holding], address_of: Callable[[torch.Tensor], int]) -> None:
        self.names: dict[int, str] = {}
        self.model_state: set[int] = set()  # parameters, their gradients and optimizers' state
        self.graphs: dict[int, str] = {}  # the name of a tensor whose graph has saved it
        self._address_of = address_of
        self._savers: collections.Counter[int] = collections.Counter()
        # A module's name for a parameter says more than an optimizer's.
        holdings = sorted(held, key=lambda it: "param_groups[" in it.name)
        for holding in holdings:
            self._name(holding)
        # The newest first, since its graph takes in those of its ancestors.
        results = [each for each in holdings if each.value.grad_fn is not None]
        seen: set[Any] = set()
        for name, tensor, *_ in sorted(results, key=lambda it: -it.value.grad_fn._sequence_nr()):
            self._walk(tensor.grad_fn, name, seen)

    @property
    def passes(self) -> int:
        """How many times over the live graphs have saved a typical weight or input."""
        for known in (self.model_state, self.names):
            if counts := [count for address, count in self._savers.items() if address in known]:
                return statistics.median_high(counts)
        return 0

    def _addresses(self, tensor: torch.Tensor | None) -> list[int]:
        return [] if tensor is None else list(map(self._address_of, plain_tensors(tensor)))

    def _name(self, holding: Holding) -> None:
        tensor = holding.value
        gradient = tensor.grad if tensor.is_leaf else None
        for part, name in [(tensor, holding.name), (gradient, f"{holding.name}.grad")]:
            for address in self._addresses(part):
                self.names.setdefault(address, name)
                if holding.link == "state" or is_a(tensor, torch.nn.Parameter):
                    self.model_state.add(address)

    def _walk(self, root: Any, name: str, seen: set[Any]) -> None:
        waiting = [root]
        while waiting and len(seen) < _MOST_NODES:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
                for address in {it for saved in _saved_by(node) for it in self._addresses(saved)}:
                    self.graphs.setdefault(address, name)
                    self._savers[address] += 1


def common_name(names: Sequence[str]) -> str:
    """One name for several, such as `outputs[*]` or `model.layers.*`."""
    if len(set(names)) == 1:
        return names[0]
    general = list(dict.fromkeys(re.sub(r"(?<=[.[])[0-9]+\b", "*", name) for name in names))
    if len(general) == 1:
        return general[0]
    if all(name.endswith(".grad") for name in general):
        return common_name([name.removesuffix(".grad") for name in general]) + ".grad"
    columns = zip(*(name.split(".")[:-1] for name in general), strict=False)
    stem = [parts[0] for parts in itertools.takewhile(lambda it: len(set(it)) == 1, columns)]
    if stem:
        return ".".join(stem).removesuffix(".*") + ".*" * (not stem[-1].endswith("[*]"))
    return ", ".join(general[:2]) + ", ..." * (len(general) > 2)
