"""The attention behind the public functions."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from _devcheck.simulator.memory.counting import counting_results_only

T = TypeVar("T")


class Options(NamedTuple):
    dropout: float
    scale: float
    causal: bool
    window: tuple[int, int]
    softcap: float
    slopes: Tensor | None

    @property
    def needs_scores(self) -> bool:
        """PyTorch's kernel has neither."""
        return self.softcap > 0 or self.slopes is not None


def as_one_kernel(work: Callable[[], T]) -> T:
    __tracebackhide__ = True
    return work() if torch.compiler.is_compiling() else counting_results_only(work)


def padded(x: Tensor) -> Tensor:
    """As PyTorch's kernel takes it."""
    x = F.pad(x, (0, -x.size(-1) % 8)) if x.size(-1) % 8 else x
    return x if x.stride(-1) == 1 else x.contiguous()


def fused(*arguments: Any) -> tuple[Tensor, Tensor]:
    return fused_with_state(*arguments)[:2]


def fused_with_state(
    q: Tensor, k: Tensor, v: Tensor, options: Options, *packing: Tensor | int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the log-sum-exp and the random state.

    `packing` is both sides' offsets, and their longest.
    """
    out, log_sumexp, state, *_ = torch.ops.aten._flash_attention_forward(
        *[padded(x) for x in (q, k, v)],
        *packing,
        options.dropout,
        options.causal,
        False,
        scale=options.scale,
        window_size_left=options.window[0],
        window_size_right=options.window[1],
    )
    return out[..., : q.size(-1)], log_sumexp, state


def scored(*arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """As _scored; the real kernel keeps no scores."""
    return counting_results_only(lambda: _scored(*arguments, **options))


def _scored(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Options,
    rows: Tensor,
    columns: Tensor,
    first: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The same on padded batches. Each has `rows` queries, and keys from `first` to `columns`."""
    rows, columns = rows.view(-1, 1, 1, 1), columns.view(-1, 1, 1, 1)
    column = torch.arange(k.size(1), device=q.device)
    is_key = (column < columns) & (column >= (0 if first is None else first.view(-1, 1, 1, 1)))
    ahead = column - torch.arange(q.size(1), device=q.device)[:, None] - columns + rows
    left, right = options.window[0], 0 if options.causal else options.window[1]
    is_seen = is_key & ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
    # The rest of a cache may hold anything, NaN too.
    keys, values = (
        x.float().transpose(1, 2).where(is_key.mT, 0).repeat_interleave(q.size(2) // k.size(2), 1)
        for x in (k, v)
    )
    with torch.autocast("cuda", enabled=False):
        scores = q.float().transpose(1, 2) @ keys.mT * options.scale
        if options.softcap > 0:
            scores = (scores / options.softcap).tanh() * options.softcap
        if options.slopes is not None:
            scores = scores - options.slopes[..., None, None] * ahead.abs()
        scores = scores.masked_fill(~is_seen, -torch.inf)
        weights = F.dropout(torch.ops.aten._safe_softmax(scores, -1), options.dropout)
        out = (weights @ values).transpose(1, 2).to(q.dtype).contiguous()
    return out, scores.detach().logsumexp(-1).nan_to_num(neginf=torch.inf)


def spread(packed: Tensor, offsets: Tensor, longest: int) -> Tensor:
    """Packed rows as a padded batch."""
    rows = offsets[:-1, None] + torch.arange(longest, device=packed.device)
    return packed[rows.clamp(max=len(packed) - 1)]


def places(offsets: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each packed row, its sequence and its position in it."""
    rows = torch.arange(count, dtype=offsets.dtype, device=offsets.device)
    sequences = torch.bucketize(rows, offsets[1:-1], right=True)
    return sequences, rows - offsets[sequences]
