"""When Inductor's wrapper code allocates, reuses and frees each buffer."""

import collections
import dataclasses
import itertools
from collections.abc import Hashable

from .plan import Block


@dataclasses.dataclass
class Lifetime:
    block: Block
    first: int  # the step that allocates it, or -1 for an input
    last: int  # the step that frees it, or the number of steps for an output
    bytes: int  # as traced
    kind: Hashable  # only buffers of one kind can share a block
    can_be_given: bool
    can_be_taken: bool
    overwrites: tuple[str, ...] = ()  # what its kernel could compute it in place of


def _merge(lifetimes: dict[str, Lifetime], names: dict[str, str], taker: str, giver: str) -> None:
    names[taker] = giver
    lifetimes[giver].last = lifetimes.pop(taker).last


def _update_in_place(lifetimes: dict[str, Lifetime], names: dict[str, str]) -> None:
    for name, taker in list(lifetimes.items()):
        for read in taker.overwrites:
            giver = lifetimes.get(names.get(read, read))
            if (
                giver
                and giver.can_be_given
                and (giver.last, giver.kind) == (taker.first, taker.kind)
            ):
                _merge(lifetimes, names, name, giver.block.name)
                break


def _reuse_freed(lifetimes: dict[str, Lifetime], names: dict[str, str], steps: int) -> None:
    """A freed buffer is kept for the next of its kind, unless that would raise the peak."""
    changes = [0] * (steps + 2)
    ending = collections.defaultdict(list)
    starting = collections.defaultdict(list)
    for name, each in lifetimes.items():
        if each.first >= 0 or each.can_be_given:
            changes[max(each.first, 0)] += each.bytes
            changes[each.last + 1] -= each.bytes
        starting[each.first].append(name)
        ending[each.last].append(name)
    in_use = list(itertools.accumulate(changes))
    peak = max(in_use)
    freed: dict[Hashable, list[Lifetime]] = collections.defaultdict(list)
    for step in range(steps):
        for name in starting[step]:
            taker = lifetimes[name]
            if not (taker.can_be_taken and freed[taker.kind]):
                continue
            giver = freed[taker.kind][-1]
            idle = slice(giver.last + 1, step)
            if max(in_use[idle], default=0) + giver.bytes <= peak:
                in_use[idle] = [size + giver.bytes for size in in_use[idle]]
                _merge(lifetimes, names, name, freed[taker.kind].pop().block.name)
        for name in ending[step]:
            if (each := lifetimes[names.get(name, name)]).can_be_given:
                freed[each.kind].append(each)


def share_blocks(lifetimes: dict[str, Lifetime], steps: int) -> dict[str, str]:
    """Leaves one lifetime for each block, and returns the blocks of the other buffers."""
    names: dict[str, str] = {}
    _update_in_place(lifetimes, names)
    _reuse_freed(lifetimes, names, steps)
    return {name: names.get(giver, giver) for name, giver in names.items()}
