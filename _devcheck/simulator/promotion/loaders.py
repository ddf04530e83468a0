"""A DataLoader can neither pin promoted tensors nor hand them to forked workers."""

import copy
from typing import Any

import torch

from _devcheck.blame.holdings import Holding, Search

from ..patching import Patch
from . import moving

_BUDGET = 20_000


def _is_promoted(dataset: object) -> bool:
    with torch._C.DisableTorchFunction():
        held = Search(_BUDGET).tensors([Holding("", dataset)], {})
        return any(each.value.is_cuda for each in held)


def install() -> None:
    @Patch("torch.utils.data:DataLoader.__iter__", "--promote for data loaders").wrap
    def iterate(original: Any, loader: Any) -> Any:
        __tracebackhide__ = True
        is_affected = _is_promoted(loader.dataset) if loader.num_workers else loader.pin_memory
        if is_affected and not moving.is_suspended():
            loader = copy.copy(loader)
            vars(loader).update(num_workers=0, timeout=0, pin_memory=False)
        return original(loader)
