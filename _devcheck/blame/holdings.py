"""The tensors that a module, optimizer or other object holds, by name."""

import collections
import dataclasses
import itertools
import types
from collections.abc import Iterable, Iterator

import torch

from _devcheck.support.containers import children

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) | {"_flat_weights"}
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, str, bytes, int, float)


@dataclasses.dataclass(frozen=True)
class Holding:
    name: str
    value: object
    # How it hangs on its nearest module or optimizer:
    #   "registered"    a parameter, buffer or submodule
    #   "attribute"     a plain attribute of a module
    #   "contained"     inside a list, dict or object that is a plain attribute
    #   "unregistered"  part of a module that is itself "contained"
    #   "state"         optimizer state, of `parameter`
    link: str = ""
    parameter: torch.Tensor | None = None


def _module_members(holding: Holding, module: torch.nn.Module) -> Iterator[Holding]:
    is_lost = holding.link in ("contained", "unregistered")
    for key, value in vars(module).items():
        if key in _MODULE_TABLES:
            link = "unregistered" if is_lost else "registered"
            yield from (Holding(_join(holding.name, k), v, link) for k, v in value.items())
    for key, value in vars(module).items():
        if key not in _MODULE_INTERNALS:
            link = "attribute" if isinstance(value, torch.Tensor) else "contained"
            yield Holding(_join(holding.name, key), value, link)


def _optimizer_members(holding: Holding, optimizer: torch.optim.Optimizer) -> Iterator[Holding]:
    numbers = itertools.count()
    for group_number, group in enumerate(getattr(optimizer, "param_groups", ())):
        for position, parameter in enumerate(group["params"]):
            path = f"param_groups[{group_number}]['params'][{position}]"
            yield Holding(_join(holding.name, path), parameter)
            number = next(numbers)  # as in state_dict()
            for key, value in optimizer.state.get(parameter, {}).items():
                # Step counts belong on the CPU, except for fused and capturable optimizers.
                is_count = isinstance(value, torch.Tensor) and value.dim() == 0 and value.is_cpu
                if not is_count or group.get("fused") or group.get("capturable"):
                    name = _join(holding.name, f"state[{number}].{key}")
                    yield Holding(name, value, "state", parameter)


def _join(owner: str, member: str) -> str:
    return f"{owner}.{member}" if owner else member


def _members(holding: Holding) -> Iterator[Holding]:
    value = holding.value
    if isinstance(value, torch.nn.Module):
        yield from _module_members(holding, value)
    elif isinstance(value, torch.optim.Optimizer):
        yield from _optimizer_members(holding, value)
    else:
        attributes = {} if isinstance(value, _OPAQUE) else getattr(value, "__dict__", {})
        members = children(value) or ((f".{k}", k, v) for k, v in list(attributes.items()))
        for selector, key, member in members:
            is_packed = isinstance(value, torch.nn.utils.rnn.PackedSequence)
            if not (is_packed and key == "batch_sizes"):  # which belongs on the CPU
                name = (holding.name + selector).removeprefix(".")
                yield dataclasses.replace(holding, name=name, value=member)


def held_tensors(roots: Iterable[Holding], limit: int | None = None) -> Iterator[Holding]:
    """Every tensor below `roots`, nearest first, looking at no more than `limit` objects."""
    queue = collections.deque(roots)
    seen: dict[int, object] = {}
    while queue and (limit is None or len(seen) < limit):
        holding = queue.popleft()
        if id(holding.value) in seen or isinstance(holding.value, _OPAQUE):
            continue
        seen[id(holding.value)] = holding.value  # held, so that its id is not reused
        if isinstance(holding.value, torch.Tensor):
            yield holding
        else:
            queue.extend(itertools.islice(_members(holding), limit))
