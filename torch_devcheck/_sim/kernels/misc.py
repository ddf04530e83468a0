"""Dropout, matrix products with an output dtype, depthwise convolution, and no-ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    # The CPU's kernel has no generator argument, and would draw from the CPU's.
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    return _drop(x, 1 - p)


def _drop(
    x: Tensor, keep: float, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(x).bernoulli_(keep, generator=generator)
    return (x * mask).mul_(1 / keep if keep else 0), mask.bool()


def fused_dropout(x: Tensor, keep: float, generator: Any = None) -> tuple[Tensor, Tensor]:
    result, mask = _drop(x, keep, generator)
    return result, mask.byte()


def _with_out_dtype(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(*args: Any, out: Tensor | None = None, **scalars: Any) -> Tensor:
        *tensors, dtype = args
        given = tensors[-1].dtype
        if tensors[-2].dtype != given:
            raise RuntimeError("input dtypes must be the same")
        if dtype != given and (dtype != torch.float32 or given not in (torch.half, torch.bfloat16)):
            raise RuntimeError(
                "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs"
            )
        return product(*(tensor.to(dtype) for tensor in tensors), out=out, **scalars)

    return kernel


def depthwise(
    x: Tensor, weight: Tensor, size: list[int], bias: Tensor | None, *args: Any
) -> Tensor:
    stride, padding, dilation = args
    return torch.convolution(
        x, weight, bias, stride, padding, dilation, False, [0] * len(size), x.size(1)
    )


KERNELS: dict[str, Callable[..., Any]] = {
    "native_dropout": dropout,
    "_fused_dropout": fused_dropout,
    "_masked_scale": lambda x, mask, scale: x * mask * scale,
    "_conv_depthwise2d": depthwise,
    "conv_depthwise3d": depthwise,
    "record_stream": lambda tensor, stream: None,
    **{
        f"{name}.{overload}": _with_out_dtype(getattr(torch, name))
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    **{
        f"_use_{library}_ctc_loss{overload}": lambda *args: False
        for library in ("cudnn", "miopen")
        for overload in ("", ".Tensor")
    },
}
