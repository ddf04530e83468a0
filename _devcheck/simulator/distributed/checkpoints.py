"""--world-size: a distributed checkpoint holds the played ranks' shards, and loads on those."""

from typing import Any

from ..patching import Patch
from .new_groups import group_of, made_by_members

_REASON = "distributed checkpoints under --world-size"


def _among_played(
    original: Any, wrapper: Any, group: Any, use_dist: bool, coordinator_rank: int
) -> None:
    """Or the coordinator would plan for as many copies of a shard as there are ranks."""
    whole = group_of(group) if use_dist else None
    if whole and whole.members.absent:
        played = whole.members.played
        group = made_by_members([whole.global_ranks[it] for it in played])
        coordinator_rank = played.index(whole.members.mirror(coordinator_rank))
    original(wrapper, group, use_dist, coordinator_rank)


def _validate(original: Any, *args: Any, **kwargs: Any) -> Any:
    """The shards cannot cover their tensors. Older releases answer with a bool."""
    return True if original.__annotations__["return"] in (bool, "bool") else []


def install() -> None:
    package = "torch.distributed.checkpoint"
    Patch(f"{package}.utils:_DistWrapper.__init__", _REASON).wrap(_among_played)
    Patch(f"{package}.default_planner:_validate_global_plan", _REASON).wrap(_validate)
