"""The tensors that a module, optimizer or other object holds, by name."""

import collections
import itertools
import math
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from _devcheck.support.containers import MODULE_INTERNALS, children, is_host_side_field

from .inspection import attributes, class_attribute, is_a

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_OPAQUE: tuple[type, ...] = (
    *(int, str, float, types.NoneType, bytes),
    *(type, types.ModuleType, types.FunctionType, types.MethodType),
)
_MEMBERS_OF_EACH = 1000
_COST_OF_AN_OBJECT = 10  # in members that are passed over


class Holding(NamedTuple):
    name: str
    value: Any
    # How it hangs on its nearest module or optimizer:
    #   "registered"    a parameter, buffer or submodule of `module`
    #   "attribute"     a plain attribute of `module`
    #   "contained"     inside a list, dict or object that is a plain attribute of `module`
    #   "unregistered"  part of a module that is itself "contained"
    #   "state"         optimizer state, of `parameter`
    link: str = ""
    parameter: torch.Tensor | None = None
    module: torch.nn.Module | None = None
    parent: "Holding | None" = None  # the module or container that it is directly in

    def owners(self) -> "Iterator[Holding]":
        """The modules whose ``.to()`` would move it, from the innermost."""
        holding = self
        while holding.link == "registered" and holding.parent is not None:
            yield (holding := holding.parent)


def _join(owner: str, member: str) -> str:
    return f"{owner}.{member}" if owner else member


def _items(table: object) -> Iterable[tuple[Any, Any]]:
    if is_a(table, dict):
        return dict.items(table)
    # TorchScript's modules have tables of PyTorch's own.
    is_torchs = str(class_attribute(type(table), "__module__")).startswith("torch.jit")
    return table.items() if is_torchs else ()  # type: ignore[attr-defined]


def _module_members(holding: Holding) -> Iterator[Holding]:
    stored = attributes(holding.value)
    link = "unregistered" if holding.link in ("contained", "unregistered") else "registered"
    for table in _MODULE_TABLES:
        for key, value in _items(stored.get(table)):
            yield Holding(_join(holding.name, key), value, link, None, holding.value, holding)
    for key, value in stored.items():
        if key not in MODULE_INTERNALS and not is_a(value, _OPAQUE):
            link = "attribute" if is_a(value, torch.Tensor) else "contained"
            yield Holding(_join(holding.name, key), value, link, module=holding.value)


def _optimizer_members(holding: Holding) -> Iterator[Holding]:
    stored, numbers = attributes(holding.value), itertools.count()
    if not is_a(stored.get("param_groups"), list):  # a wrapper, as accelerate's is
        yield from (Holding(_join(holding.name, k), v) for k, v in stored.items())
        return
    states = {id(parameter): state for parameter, state in _items(stored.get("state"))}
    for group_number, group in enumerate(dict(_items(g)) for g in stored["param_groups"]):
        for position, parameter in enumerate(group.get("params", ())):
            path = f"param_groups[{group_number}]['params'][{position}]"
            yield Holding(_join(holding.name, path), parameter)
            number = next(numbers)  # as in state_dict()
            for key, value in _items(states.get(id(parameter))):
                # Step counts belong on the CPU, except for fused and capturable optimizers.
                is_count = type(value) is torch.Tensor and value.dim() == 0 and value.is_cpu
                if not is_count or group.get("fused") or group.get("capturable"):
                    name = _join(holding.name, f"state[{number}].{key}")
                    yield Holding(name, value, "state", parameter)


def _stored_members(value: object) -> tuple[str, Iterable[tuple[Any, Any]]]:
    """How a key is written, and the keys and members."""
    if is_a(value, tuple):
        fields = class_attribute(type(value), "_fields")
        if type(fields) is tuple:
            return ".{}", zip(fields, tuple.__iter__(value), strict=False)
        return "[{}]", enumerate(tuple.__iter__(value))
    if is_a(value, list):
        return "[{}]", enumerate(list.__iter__(value))
    if is_a(value, dict):
        return "[{!r}]", dict.items(value)
    if collections.UserDict in type.mro(type(value)):  # as a tokenizer's batch is
        return "[{!r}]", _items(attributes(value).get("data"))
    return ".{}", attributes(value).items()


class Search:
    """Breadth first, so that the nearest name wins.

    With a `budget`, it runs none of the program's code, and looks at about that many members in all
    its calls. Without one it also asks mappings for their items.
    """

    def __init__(self, budget: float = math.inf, wanted: type = torch.Tensor) -> None:
        self._budget, self._wanted = budget, wanted

    def tensors(self, roots: Iterable[Holding], seen: dict[int, object]) -> Iterator[Holding]:
        """`seen` holds on to what it has met, so that no id is reused."""
        queue = collections.deque(roots)
        while queue:
            holding = queue.popleft()
            if is_a(holding.value, _OPAQUE) or id(holding.value) in seen:
                continue
            seen[id(holding.value)] = holding.value
            if is_a(holding.value, self._wanted):
                yield holding
            elif self._budget > 0 and not is_a(holding.value, torch.Tensor):
                members = list(self._members(holding))
                self._budget -= _COST_OF_AN_OBJECT * (len(members) + 1)
                queue += members

    def _members(self, holding: Holding) -> Iterator[Holding]:
        value = holding.value
        if is_a(value, torch.nn.Module):
            return _module_members(holding)
        if is_a(value, torch.optim.Optimizer):
            return _optimizer_members(holding)
        return (
            holding._replace(
                name=(holding.name + selector).removeprefix("."), value=member, parent=holding
            )
            for selector, key, member in self._contents(value)
            if not is_host_side_field(value, key)
        )

    def _contents(self, value: object) -> list[tuple[str, object, object]]:
        is_bounded = self._budget < math.inf
        if not is_bounded and (found := children(value)):
            return found
        form, members = _stored_members(value)
        pairs = list(itertools.islice(members, _MEMBERS_OF_EACH if is_bounded else None))
        self._budget -= len(pairs)
        return [
            (form.format(key) if type(key) in (str, int) else "[...]", key, member)
            for key, member in pairs
            if not issubclass(type(member), _OPAQUE)
        ]
