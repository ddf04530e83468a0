"""Following torch.distributed as it makes a process group."""

import contextlib
import contextvars
import datetime
import inspect
import re
import weakref
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from _devcheck.support.mirroring import Members

from ..errors import reporter
from ..patching import Patch
from . import cluster, stores
from .group import Group, Roster
from .watcher import watcher

c10d: Any = distributed_c10d
_groups: weakref.WeakKeyDictionary[dist.ProcessGroup, Group] = weakref.WeakKeyDictionary()
_being_made: contextvars.ContextVar[Group | None] = contextvars.ContextVar("group", default=None)
_has_split = contextvars.ContextVar("has_split", default=False)


def group_of(process_group: object) -> Group | None:
    """None stands for the default group."""
    process_group = process_group or dist.group.WORLD
    return _groups.get(process_group) if isinstance(process_group, dist.ProcessGroup) else None


def of_gloo(process_group: dist.ProcessGroup) -> Group:
    """If the program has put it together by itself, the watcher does not know its ranks."""
    if process_group not in _groups:
        rank, size, timeout = process_group.rank(), process_group.size(), dist.default_pg_timeout
        roster = Roster(dist.HashStore(), rank, Members(size, range(size)), timeout)
        roster.learn(has_met=True)
        _groups[process_group] = Group(roster, "", range(size), timeout)
    return _groups[process_group]


def _whole_job(store: dist.Store, rank: int, size: int, timeout: datetime.timedelta) -> Group:
    if world := reporter.current().settings.world:
        cluster.check_own_rank(rank, size)
        store = stores.shared("ranks")
    roster = Roster(store, rank, world or Members(size, range(size)), timeout)
    return Group(roster, "", range(size), timeout)


def being_made(store: dist.Store, rank: int, size: int, timeout: datetime.timedelta) -> Group:
    """For a backend's constructor, which a program may also call by itself."""
    group = _being_made.get() or _whole_job(store, rank, size, timeout)
    group.roster.learn(has_met=False)
    return group


def made_by_members(ranks: list[int]) -> Any:
    """A gloo group of which the other ranks learn nothing, and which renames no later one."""
    world, name = c10d._get_default_group(), f"played {ranks}"
    if known := [group for group, its in c10d._world.pg_names.items() if its == name]:
        return known[0]
    made, _ = c10d._new_process_group_helper(
        len(ranks),
        ranks.index(world.rank()),
        ranks,
        dist.Backend("gloo"),
        c10d._get_default_store(),
        name,
        timeout=dist.default_pg_timeout,
    )
    c10d._world.pg_group_ranks[made] = {rank: i for i, rank in enumerate(ranks)}
    return made


def _has(backend: str, names: str) -> bool:
    return re.search(rf"\b({names}|undefined)\b", str(backend)) is not None


@contextlib.contextmanager
def _splitting(parent: dist.ProcessGroup, text: str) -> Iterator[None]:
    """With device_id=, a new group is split off its parent, all of whose ranks take part."""
    group = group_of(parent)
    is_eager = parent.bound_device_id and "nccl" in dist.get_backend_config(parent)
    if group is None or not is_eager or _has_split.get():
        yield
        return
    token = _has_split.set(True)
    try:
        with group.together(text, {"splitting": group.members.played}):
            yield
    finally:
        _has_split.reset(token)


def _make(original: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    ranks, rank, backend = given["global_ranks_in_group"], given["group_rank"], given["backend"]
    timeout: Any = given.get("timeout")
    group = None
    is_ours = _has(backend, "nccl|gloo") and isinstance(timeout, datetime.timedelta)
    with contextlib.ExitStack() as stack:
        if not ranks and is_ours:
            group, watcher.rank = (
                _whole_job(given["store"], rank, given["group_size"], timeout),
                rank,
            )
        elif ranks and (world := group_of(parent := c10d._get_default_group())):
            if rank is not None and is_ours:
                group = Group(world.roster, given["group_name"], ranks, timeout)
            if rank is None or _has(backend, "nccl"):
                stack.enter_context(_splitting(parent, f"new_group of {cluster.named(ranks)}"))
        stack.callback(_being_made.reset, _being_made.set(group))
        made = original(*args, **kwargs)
    if group and isinstance(made[0], dist.ProcessGroup):
        group.roster.learn(has_met=True)
        _groups.setdefault(made[0], group)
    return made


def _split_group(
    original: Any,
    parent_pg: dist.ProcessGroup | None = None,
    split_ranks: list[list[int]] | None = None,
    timeout: datetime.timedelta | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
    **options: Any,
) -> Any:
    parent = parent_pg or c10d._get_default_group()
    if split_ranks is None or "nccl" not in dist.get_backend_config(parent):
        return original(parent_pg, split_ranks, timeout, pg_options, group_desc, **options)
    own, global_ranks = None, dist.get_process_group_ranks(parent)
    with _splitting(parent, "split_group"):
        for ranks in split_ranks:
            made = dist.new_group(
                [global_ranks[rank] for rank in ranks],
                timeout,
                dist.get_backend_config(parent),
                use_local_synchronization=parent is not c10d._get_default_group(),
                group_desc=group_desc,
            )
            own = made if parent.rank() in ranks else own
    return own


def install() -> None:
    module, package = c10d.__name__, dist.__name__
    Patch(f"{module}:_new_process_group_helper", "NCCL", also_in=package).wrap(_make)
    Patch(f"{module}:split_group", "splitting a group", also_in=package).wrap(_split_group)
