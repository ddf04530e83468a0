"""Stopping a loop that only a real value could end."""

import ast
import dataclasses
import time
from types import FrameType

import torch

from _devcheck.blame import source
from _devcheck.support import line_watch

from .. import native
from ..errors import reporter

_PASSES = 500
_PASSES_WHILE_GROWING = 5000  # as when text is generated, up to a limit that we may not see
_PASSES_IF_SLOW, _SLOW_SECONDS = 10, 60
# So many passes then have to follow, within the same call and the same entry of the loop.
_WATCHED_PASSES = 20


@dataclasses.dataclass
class _Count:
    started: float
    passes: int = 0
    sizes: list[int] | None = None  # of the frame's tensors, when the watch began
    last: int = 0  # the pass at which it ends


_counts: dict[tuple[ast.stmt, int], _Count] = {}


def _sizes_in(frame: FrameType) -> list[int]:
    tensors = (it for it in source.variables(frame).values() if type(it) is torch.Tensor)
    return [each.numel() for each in tensors]


def count_pass(frame: FrameType, loop: ast.stmt) -> None:
    """Raises NotSimulatedError."""
    __tracebackhide__ = True
    key = loop, frame.f_lasti
    count = _counts.setdefault(key, _Count(time.process_time()))
    count.passes += 1

    def is_still_in_loop(running: FrameType | None) -> bool:
        is_in = running is not None and loop.lineno <= running.f_lineno <= (loop.end_lineno or 0)
        if not is_in:
            _counts.pop(key, None)
        return is_in and _counts.get(key) is count

    is_slow = (
        count.passes >= _PASSES_IF_SLOW and time.process_time() - count.started > _SLOW_SECONDS
    )
    if count.sizes is None:
        if count.passes >= _PASSES or is_slow:
            is_watched = line_watch.watch(frame, is_still_in_loop)
            count.sizes = _sizes_in(frame)
            count.last = count.passes + (_WATCHED_PASSES if is_watched else 100 * _PASSES)
    elif count.passes >= count.last:
        is_growing = _sizes_in(frame) != count.sizes
        if is_growing and not native.is_user_file(frame.f_code.co_filename):
            del _counts[key]
        elif not is_growing or count.passes >= _PASSES_WHILE_GROWING:
            del _counts[key]
            raise reporter.current().not_simulated("a loop that only a real value could end")
