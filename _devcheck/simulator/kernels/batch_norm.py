"""Batch norm, and SyncBatchNorm's steps. As on CUDA, half-precision statistics are float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import cudnn_batch_norm
from .refining import refining


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_dims(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.dim() - 2))


def _inverse_std(variance: Tensor, eps: float) -> Tensor:
    return torch.where(variance + eps == 0, 0, (variance + eps).rsqrt())


def stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_dims(x), correction=0)
    return mean, _inverse_std(variance, eps)


def gather_stats_with_counts(
    x: Tensor,
    means: Tensor,
    inverse_stds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype).reshape(-1, 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    variances = torch.where(inverse_stds == 0, 0, inverse_stds**-2 - eps)
    squares = ((variances + (means - mean) ** 2) * counts).sum(0)
    for running, value in [(running_mean, mean), (running_var, squares / (total - 1))]:
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * value)
    return mean, _inverse_std(squares / total, eps)


def gather_stats(x: Tensor, means: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    *rest, count = args
    rest.append(means.new_full((len(means),), count))
    return gather_stats_with_counts(x, means, *rest)


def normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_std: Tensor,
    eps: float,
) -> Tensor:
    scale = inverse_std if weight is None else inverse_std * weight
    result = (_wide(x) - _per_channel(mean, x)) * _per_channel(scale, x)
    return (result if bias is None else result + _per_channel(bias, x)).to(x.dtype)


def backward_reduce(
    grad: Tensor, x: Tensor, mean: Tensor, inverse_std: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor | None, ...]:
    for_input, for_weight, for_bias = wanted
    total = _wide(grad).sum(_other_dims(x))
    centred = (_wide(grad) * (_wide(x) - _per_channel(mean, x))).sum(_other_dims(x))
    dtype = total.dtype if weight is None else weight.dtype
    return (
        total if for_input else None,
        centred if for_input else None,
        (centred * inverse_std).to(dtype) if for_weight else None,
        total.to(dtype, copy=True) if for_bias else None,
    )


def backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = _per_channel(centred / count * inverse_std**2, x)
    result = (
        _wide(grad) - _per_channel(total / count, x) - (_wide(x) - _per_channel(mean, x)) * slope
    )
    scale = inverse_std if weight is None else inverse_std * weight
    return (result * _per_channel(scale, x)).to(x.dtype)


def _saving_running_stats(op: Any, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """In evaluation the CPU's kernel returns no statistics."""
    out, mean, inverse_std = op(x, *args)
    _, _, running_mean, running_var, is_training, _, eps = args
    if is_training or running_mean is None:
        return out, mean, inverse_std
    return out, running_mean.to(mean.dtype, copy=True), (running_var.to(mean.dtype) + eps).rsqrt()


def _with_update(op: Any, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    cudnn_batch_norm.check(op.name(), x, *args[:4])
    return op(x, *args)


KERNELS: dict[str, Callable[..., Any]] = {
    **refining(_with_update, "_batch_norm_with_update"),
    **refining(_saving_running_stats, "native_batch_norm _native_batch_norm_legit"),
    "batch_norm_stats": stats,
    "batch_norm_gather_stats": gather_stats,
    "batch_norm_gather_stats_with_counts": gather_stats_with_counts,
    "batch_norm_elemt": normalize,
    "batch_norm_backward_reduce": backward_reduce,
    "batch_norm_backward_elemt": backward,
}
