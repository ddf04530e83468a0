"""--world-size: what a played rank wants of an absent one, and no mirror can give it."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from _devcheck.session import events
from _devcheck.session.absent_ranks import IF_FAILED, NEEDED, WORTH_KNOWING, option_for

from .. import native, process_life
from ..errors import reporter
from ..patching import Patch
from . import cluster
from .group import Group
from .new_groups import group_of

_MOST_STAGES = 32
_C10D = "torch.distributed.distributed_c10d"
_REASON = "what absent ranks would have sent"
_told: set[tuple[str, str]] = set()


def _tell(text: str, cover: Sequence[int], weight: str) -> events.RankMissed:
    active = reporter.current()
    place = active.explainer.place(native.current_site())
    event = events.RankMissed(
        text, sorted({*cover}), weight, dataclasses.astuple(place) if place else None
    )
    if (text, weight) not in _told:
        _told.add((text, weight))
        active.ledger.record(event)
    return event


def _with(group: Group, rank: int) -> list[int]:
    return [*group.roster.members.played, group.global_ranks[rank]]


def note_root(group: Group, root: int, tensor: torch.Tensor) -> None:
    """Integers may be sizes or indices, for want of which the job then fails."""
    if not tensor.is_floating_point():
        text = f"rank {group.global_ranks[root]} is not played, so its numbers did not come"
        _tell(text, _with(group, root), IF_FAILED)


def _pipeline(group: Group, peer: int) -> Sequence[int]:
    """The ranks that would be a pipeline if this rank and `peer` were two of its stages."""
    ranks, step = group.global_ranks, abs(peer - group.rank)
    stages = ranks if len(ranks) <= _MOST_STAGES else ranks[group.rank % step :: step]
    return stages if len(stages) <= _MOST_STAGES else _with(group, peer)


def note_peer(group: Group, peer: int) -> None:
    text = f"rank {group.roster.rank} exchanges tensors with rank {group.global_ranks[peer]}"
    _tell(f"{text}, which is not played", _pipeline(group, peer), WORTH_KNOWING)


def _new_stage(original: Any, stage: Any, *args: Any, **kwargs: Any) -> None:
    original(stage, *args, **kwargs)
    group = group_of(stage.group)
    if group and group.members.absent:
        stages = [
            it for it in range(stage.num_stages) if not group.members.is_played(it % group.size)
        ]
        numbers = cluster.named(stages).replace("rank", "stage")
        # The first pipeline, since rank 0 does more than the others.
        shift = min(group.global_ranks) * group.roster.members.is_played(0)
        cover = [rank - shift for rank in group.global_ranks]
        _tell(
            f"rank {group.roster.rank}'s pipeline has no played rank for {numbers}", cover, NEEDED
        )


def _from_an_absent_rank(name: str, handle: Callable[[Group, int, dict[str, Any]], None]) -> None:
    """`handle` gets the sender's rank in the group, and may change the call's arguments."""

    @Patch(f"{_C10D}:{name}", _REASON, also_in="torch.distributed").wrap
    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        group, source = group_of(given.get("group")), given.get("src")
        root: Any = given.get("group_src")
        if group and root is None and (source or 0) in group.global_ranks:
            root = group.global_ranks.index(source or 0)
        if group and root in range(group.size) and not group.members.is_played(root):
            handle(group, root, given)
        return original(**given)


def _broadcast_objects(group: Group, root: int, given: dict[str, Any]) -> None:
    given.update(src=None, group_src=group.members.mirror(root))
    if given["group_src"] == group.rank and any(it is None for it in given["object_list"]):
        text = f"rank {group.global_ranks[root]} is not played, so its objects did not come"
        _tell(text, _with(group, root), NEEDED)


def _stop(group: Group, root: int, cover: Sequence[int]) -> None:
    active = reporter.current()
    feature = f"receiving objects from rank {group.global_ranks[root]}, which is not played,"
    event = _tell(f"rank {group.global_ranks[root]} is not played", cover, IF_FAILED)
    finding = active.not_simulated_finding(feature)
    raise active.not_simulated_error(dataclasses.replace(finding, hint=f"pass {option_for(event)}"))


def install() -> None:
    process_life.after_fork.append(_told.clear)
    Patch("torch.distributed.pipelining.stage:_PipelineStageBase.__init__", _REASON).wrap(
        _new_stage
    )
    _from_an_absent_rank("broadcast_object_list", _broadcast_objects)
    _from_an_absent_rank(
        "scatter_object_list", lambda group, root, _: _stop(group, root, _with(group, root))
    )
    _from_an_absent_rank(
        "recv_object_list", lambda group, root, _: _stop(group, root, _pipeline(group, root))
    )
