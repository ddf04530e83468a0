"""cuDNN's CTC loss. Unlike CUDA's own it is deterministic, so programs choose it on purpose."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_LONGEST_TARGET = 255


def _as_list(lengths: Any) -> list[int]:
    return lengths.flatten().tolist() if isinstance(lengths, Tensor) else lengths


def _is_usable(scores: Tensor, targets: Tensor, steps: Any, lengths: Any, blank: int) -> bool:
    has_form = (scores.dim(), targets.dim(), blank) == (3, 1, 0) and targets.is_contiguous()
    has_dtypes = (scores.dtype, targets.dtype) == (torch.float32, torch.int32)
    if not (torch.backends.cudnn.enabled and scores.is_cuda and has_form and has_dtypes):
        return False
    if isinstance(steps, Tensor):
        fits = steps.dtype == lengths.dtype == torch.int32
    else:
        fits = targets.is_cpu and all(each == len(scores) for each in steps)
    pairs = zip(_as_list(steps), _as_list(lengths), strict=False)
    return fits and all(length <= min(_LONGEST_TARGET, count) for count, length in pairs)


def _loss(
    scores: Tensor,
    targets: Tensor,
    steps: Any,
    lengths: Any,
    blank: int,
    _: bool,
    zero_infinity: bool,
) -> tuple[Tensor, Tensor]:
    """The costs, and their gradient."""
    given = scores, targets.to(scores.device), _as_list(steps), _as_list(lengths)
    costs, alphas = aten._ctc_loss(*given, blank, zero_infinity)
    seeds = torch.ones_like(costs)
    return costs, aten._ctc_loss_backward(seeds, *given, costs, alphas, blank, zero_infinity)


KERNELS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor"], _is_usable),
    **dict.fromkeys(["_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor"], lambda *args: False),
    **dict.fromkeys(["_cudnn_ctc_loss", "_cudnn_ctc_loss.Tensor"], _loss),
}
