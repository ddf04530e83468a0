"""RMS norm, which is one kernel each way on CUDA, and many ops on the CPU."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def forward(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    if not shape or x.shape[x.dim() - len(shape) :] != tuple(shape):
        raise RuntimeError(
            f"Given normalized_shape={list(shape)}, expected input with shape "
            f"[*, {', '.join(map(str, shape))}], but got input of size{list(x.shape)}"
        )
    wide, dims = _wide(x.contiguous()), list(range(-len(shape), 0))
    eps = torch.finfo(wide.dtype).eps if eps is None else eps
    inverse = wide.square().mean(dims, keepdim=True).add(eps).rsqrt()
    normal = wide * inverse
    return (normal if weight is None else normal * weight).to(x.dtype), inverse


def backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    inverse: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    dims = list(range(-len(shape), 0))
    inverse = inverse.view((*x.shape[: x.dim() - len(shape)], *[1] * len(shape)))
    wide, grad = _wide(x.contiguous()), _wide(grad.contiguous())
    of_x = of_weight = None
    if wanted[0]:  # in the order of the CPU's autograd, for its last digits
        scaled = grad if weight is None else grad * weight
        of_mean = -0.5 * (scaled * wide).sum(dims, keepdim=True) * inverse.pow(3)
        of_x = (scaled * inverse + of_mean / math.prod(shape) * (2 * wide)).to(x.dtype)
    if wanted[1] and weight is not None:
        of_weight = (grad * (wide * inverse)).sum_to_size(weight.shape).to(weight.dtype)
    return of_x, of_weight


KERNELS: dict[str, Callable[..., Any]] = {
    "_fused_rms_norm": forward,
    "_fused_rms_norm_backward": backward,
}
