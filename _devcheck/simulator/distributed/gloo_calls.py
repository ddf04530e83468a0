"""Gloo's own calls on CPU tensors, as far as the search for deadlocks must know them."""

from collections.abc import Iterable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .. import native, process_life
from ..patching import Patch
from . import nccl_checks
from .group import Group
from .steps import GLOO_COLLECTIVES
from .watcher import Need, Turns, watcher

_MOST_REMEMBERED = 1024
_TO_THE_ROOT, _FROM_THE_ROOT = ("reduce_", "gather_"), ("broadcast_", "scatter_")
# By the work's address, since holding a work would hold its tensors.
_calls: dict[int, tuple[str, Turns]] = {}


def _awaited(group: Group, name: str, arguments: dict[str, Any]) -> Iterable[int] | None:
    """Only those without whom it surely cannot end. None is all."""
    tensors = [it for it in tree_leaves(arguments) if isinstance(it, Tensor)]
    if name != "barrier" and not all(it.numel() for it in tensors):
        return []
    if name in _TO_THE_ROOT:
        return None if arguments["root_rank"] == group.rank else []
    if name in _FROM_THE_ROOT:
        return [arguments["root_rank"]]
    return [] if name.startswith("alltoall") else None


def _need(group: Group, name: str, arguments: dict[str, Any]) -> Need:
    if name == "send":  # which a receive from any rank may take
        return group.need(f"gloo {group.rank} to {arguments['dst']} {arguments['tag']}", [])
    if name == "recv_":
        source = arguments["src"]
        return group.need(f"gloo {source} to {group.rank} {arguments['tag']}", [source])
    return group.need(GLOO_COLLECTIVES, _awaited(group, name, arguments))


def note(group: Group, name: str, arguments: dict[str, Any], work: Any) -> None:
    turns = watcher.take_turns([_need(group, name, arguments)])
    if watcher.is_started:
        if len(_calls) == _MOST_REMEMBERED:
            _calls.clear()
        address = native.work_address(dist.Work.unbox(work))
        _calls[address] = f"gloo's {nccl_checks.title_of(name)}", turns


def _wait(original: Any, work: dist.Work, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    call = _calls.pop(native.work_address(work), None) if _calls else None
    if call is None or args or kwargs:  # a wait with a timeout is no deadlock
        return original(work, *args, **kwargs)
    with watcher.meeting(*call):
        return original(work)


def install() -> None:
    process_life.after_fork.append(_calls.clear)
    Patch("torch.distributed:Work.wait", "deadlocks that pass through gloo").wrap(_wait)
