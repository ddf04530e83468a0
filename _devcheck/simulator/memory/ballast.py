"""Device memory that is taken only to be counted, on behalf of one of the user's lines."""

import functools
import itertools
import sys
import traceback
from collections.abc import Callable

import torch

from _devcheck.blame.origin import Site
from _devcheck.findings.memory import CATEGORIES

from .. import native, origins

_numbers = itertools.count()


@functools.cache
def _empty_at(site: Site | None) -> Callable[[int, int], torch.Tensor]:
    """The allocator finds a block's line among the frames, so each line gets a frame of its own."""
    path = f"{origins.BALLAST}.{next(_numbers)}"
    if site:
        native.map_generated_lines(path, {1: site})
    source = "lambda size, device: torch.empty(size, dtype=torch.uint8, device=f'cuda:{device}')"
    return eval(compile(source, path, "eval"), {"torch": torch, "__tracebackhide__": True})


def take(size: int, device: int, site: Site | None, category: str) -> torch.Tensor:
    __tracebackhide__ = True
    tensor = _empty_at(site)(size, device)
    native.set_category(tensor, CATEGORIES.index(category), 0)
    return tensor


def is_being_taken() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename.startswith(origins.BALLAST) for frame, _ in frames)
