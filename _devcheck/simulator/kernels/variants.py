"""CUDA's variants of common ops, which come down to those ops or to nothing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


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
