"""--world-size: FSDP1's optimizer state, for a parameter that only absent ranks hold.

FSDP1 joins parameters and cuts the result into shards, so a mirror holds other parameters than the
rank that it stands for.
"""

import copy
from typing import Any

from ..patching import Patch
from .new_groups import group_of

_MODULE = "torch.distributed.fsdp._optim_utils"
_REASON = "saving FSDP1's optimizer state under --world-size"


def _held_by_absent(unit: Any) -> dict[str, int]:
    """The trained parameters of which no played rank has a part, each with a rank that has."""
    group, flat = group_of(unit.state.process_group), unit.handle.flat_param
    if not (group and group.members.absent and unit.handle.uses_sharded_strategy):
        return {}
    parts = zip(unit.handle._get_flat_param_offsets(), flat._is_padding_mask, strict=True)
    shard = flat._sharded_size.numel()
    holders = [range(first // shard, last // shard + 1) for (first, last), gap in parts if not gap]
    return {
        name: holders[index].start
        for name, index in unit.param_indices.items()
        if unit.param_requires_grad[index]
        and not any(rank in holders[index] for rank in group.members.played)
    }


def _convert(
    original: Any, keys: list[Any], own_keys: Any, units: dict[str, Any], *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    from torch.distributed.fsdp._optim_utils import _OptimStateKey

    names = [key.unflat_param_names[0] for key in keys]
    in_use = {id(units[name]): units[name] for name in names if name in units}
    missing = {name for unit in in_use.values() for name in _held_by_absent(unit)} - {*names}
    keys = sorted([*keys, *(_OptimStateKey((name,), True) for name in missing)])
    return original(keys, own_keys, units, *args, **kwargs)


def _gather(original: Any, unit: Any, states: list[Any], *args: Any, **kwargs: Any) -> Any:
    """Their state is like a neighbour's, so it has a step count too."""
    __tracebackhide__ = True
    known = (state for of_rank in states for state in of_rank.values())
    if like := next(
        (it for it in known if any(t.shape.numel() for t in it.tensors.values())), None
    ):
        for name, rank in _held_by_absent(unit).items():
            states[rank] = {**states[rank], name: copy.deepcopy(like)}
    return original(unit, states, *args, **kwargs)


def install() -> None:
    Patch(f"{_MODULE}:_convert_state_with_orig_params", _REASON).wrap(_convert)
    Patch(f"{_MODULE}:_allgather_orig_param_states", _REASON).wrap(_gather)
