"""Whether a device's memory still grows from step to step."""

import collections
import itertools
import re
from typing import Any

import torch

from _devcheck.blame.origin import Site
from _devcheck.blame.retainers import Retainers

from .. import native
from ..errors import reporter
from ..errors.misplacement import live_frames

# For each line, the sizes of the live blocks that it has made, by address.
_Level = dict[Site | None, dict[int, int]]


def _level(device: int) -> _Level:
    level: _Level = collections.defaultdict(dict)
    for address, size, site, *_ in native.live_blocks(device):
        level[site][address] = size
    return level


def _size(blocks: dict[int, int]) -> int:
    return sum(blocks.values())


def _without_variables(level: _Level, earlier: _Level) -> _Level:
    """Leave out the earlier blocks that a plain variable holds: the next step replaces them."""
    with torch._C.DisableTorchFunction():
        held = reporter.current().explainer.held(live_frames())
        names = Retainers(held, native.storage_address).names
    return {
        site: {
            address: size
            for address, size in blocks.items()
            if address not in earlier.get(site, ()) or re.search(r"\[\d", names.get(address, "[0"))
        }
        for site, blocks in level.items()
    }


class Growth:
    """It compares the ends of the first step, of a middle one and of the last."""

    def __init__(self, steps: int) -> None:
        self._wanted = {1, (steps + 1) // 2, steps}
        self._levels: dict[int, list[_Level]] = {}  # by step, then by device

    def after_step(self, step: int) -> None:
        if step in self._wanted and step not in self._levels:
            self._levels[step] = list(map(_level, range(len(native.visible_devices()))))

    def _of_device(self, device: int) -> dict[str, Any] | None:
        steps, levels = list(self._levels), [each[device] for each in self._levels.values()]

        if len(levels) == 2:
            levels[1] = _without_variables(levels[1], levels[0])
        before, last = levels[-2:]

        def grows(site: Site | None) -> bool:
            # A batch of another length changes sizes too, so one such rise is no evidence.
            measures: list[Any] = [len, _size][: len(levels) - 1]
            pairs = list(itertools.pairwise(level.get(site, {}) for level in levels))
            return any(all(it(old) < it(new) for old, new in pairs) for it in measures)

        growing = {it: _size(last[it]) - _size(before.get(it, {})) for it in last if grows(it)}
        # What one line gains, another may have lost.
        total = sum(map(_size, self._levels[steps[-1]][device].values()))
        total -= sum(map(_size, before.values()))
        rate = min(sum(growing.values()), total) // (steps[-1] - steps[-2])
        if rate <= 0:
            return None
        place = reporter.current().explainer.place(max(growing, key=growing.__getitem__))
        return {"rate": rate, "step": steps[-1], "place": place and str(place)}

    def by_device(self) -> dict[str, Any]:
        devices = range(len(native.visible_devices()) if len(self._levels) > 1 else 0)
        return {f"cuda:{device}": self._of_device(device) for device in devices}
