"""Cross entropy that keeps only the logits for its backward pass, perhaps split over ranks."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ..._attention import as_one_kernel
from ..._checks import assert_that, on_one_gpu


class _Options(NamedTuple):
    smoothing: float
    scale: float
    z_scale: float
    ignored: int
    is_in_place: bool
    group: Any

    @property
    def ranks(self) -> int:
        return 1 if self.group is None else dist.get_world_size(self.group)

    def columns_of(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each label's column, and whether it has one on this rank."""
        count = logits.size(1)
        columns = labels.long() - (0 if self.group is None else dist.get_rank(self.group) * count)
        return columns.clamp(0, count - 1)[:, None], (columns >= 0) & (columns < count)


def _forward(logits: Tensor, labels: Tensor, given: Tensor | None, options: _Options) -> Any:
    smoothing, scores = options.smoothing, logits.float() * options.scale
    uses_given = given is not None and options.scale == 1 and smoothing == 0
    log_sumexp = given if given is not None and uses_given else scores.logsumexp(1)
    columns, is_here = options.columns_of(logits, labels)
    targets = (1 - smoothing) * scores.gather(1, columns)[:, 0].where(is_here, 0)
    if smoothing:
        targets += smoothing * scores.mean(1) / options.ranks
    if options.ranks > 1:
        parts = [torch.empty_like(log_sumexp) for _ in range(options.ranks)]
        dist.all_gather(parts, log_sumexp, options.group)
        dist.all_reduce(targets, group=options.group)
        log_sumexp = torch.stack(parts).logsumexp(0)
        losses = log_sumexp - targets
    else:  # a label out of range is no error here; it leaves only the smoothing
        losses = log_sumexp.where(is_here, smoothing * log_sumexp) - targets
    z_losses, is_counted = options.z_scale * log_sumexp.square(), labels != options.ignored
    return (losses + z_losses).where(is_counted, 0), z_losses.where(is_counted, 0), log_sumexp


def _backward(grad: Tensor, options: _Options, *saved: Tensor) -> Tensor:
    logits, labels, log_sumexp = saved
    columns, is_here = options.columns_of(logits, labels)
    slopes = (logits.float() * options.scale - log_sumexp[:, None]).exp_()
    slopes *= 1 + 2 * options.z_scale * log_sumexp[:, None]
    slopes -= options.smoothing / (logits.size(1) * options.ranks)
    slopes.scatter_(
        1, columns, slopes.gather(1, columns) - (1 - options.smoothing) * is_here[:, None]
    )
    slopes *= options.scale * grad.where(labels != options.ignored, 0)[:, None]
    return logits.data.copy_(slopes) if options.is_in_place else slopes.to(logits.dtype)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, given: Tensor | None, options: _Options
    ) -> Any:
        losses, z_losses, log_sumexp = as_one_kernel(
            lambda: _forward(logits, labels, given, options)
        )
        ctx.options = options
        ctx.save_for_backward(logits, labels, log_sumexp)
        ctx.mark_non_differentiable(z_losses)
        return losses, z_losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> Any:
        saved = ctx.saved_tensors
        return as_one_kernel(lambda: _backward(grad, ctx.options, *saved)), None, None, None


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the part of it that `lse_square_scale` adds."""
    __tracebackhide__ = True
    tensors = on_one_gpu(logits=logits, labels=labels, precomputed_lse=precomputed_lse)
    assert_that(
        logits.dim() == 2 and labels.shape == logits.shape[:1],
        "logits must have shape (n_rows, n_cols), and labels (n_rows,)",
        "flatten the batch and the sequence into one dimension",
    )
    assert_that(logit_scale > 0, "logit_scale must be positive", "pass a positive scale")
    scales = label_smoothing, logit_scale, lse_square_scale
    return _CrossEntropy.apply(
        *tensors, _Options(*scales, ignore_index, inplace_backward, process_group)
    )
