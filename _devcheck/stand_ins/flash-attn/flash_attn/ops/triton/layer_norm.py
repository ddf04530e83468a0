"""Dropout, a residual and a normalisation in one call."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from _devcheck.simulator.errors import reporter

from ..._checks import OP, assert_that, on_one_gpu


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    __tracebackhide__ = True
    if return_dropout_mask or any(each is not None for each in (x1, weight1, out, residual_out)):
        feature = "flash-attn's norm with a second branch, given outputs or a dropout mask"
        raise reporter.current().not_simulated(feature, OP)
    x, weight, bias, residual, rowscale = on_one_gpu(
        x=x, weight=weight, bias=bias, residual=residual, rowscale=rowscale
    )
    assert_that(
        weight.shape == x.shape[-1:] and (residual is None or residual.shape == x.shape),
        "weight must have shape (N,), and residual that of x",
        "it normalises the last dimension only",
    )
    total = x.float() if rowscale is None else x.float() * rowscale.view(*x.shape[:-1], 1)
    total = F.dropout(total, dropout_p)
    total = total if residual is None else total + residual
    normalise = F.rms_norm if is_rms_norm else F.layer_norm
    gain = weight.float() + 1 if zero_centered_weight else weight.float()
    result = normalise(total, x.shape[-1:], gain, eps=eps)
    result = (result if bias is None else result + bias).to(out_dtype or x.dtype)
    kept = residual.dtype if residual is not None else torch.float if residual_in_fp32 else x.dtype
    return (result, total.to(kept)) if prenorm else result


def rms_norm_fn(x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return layer_norm_fn(x, weight, bias, *args, **{**kwargs, "is_rms_norm": True})


class RMSNorm(torch.nn.Module):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.zero_centered_weight = eps, zero_centered_weight
        self.drop = torch.nn.Dropout(dropout_p) if dropout_p > 0 else None
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, float(not self.zero_centered_weight))

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
    ) -> Any:
        __tracebackhide__ = True
        return rms_norm_fn(
            x,
            self.weight,
            None,
            residual,
            eps=self.eps,
            dropout_p=self.drop.p if self.drop and self.training else 0.0,
            prenorm=prenorm,
            residual_in_fp32=residual_in_fp32,
            zero_centered_weight=self.zero_centered_weight,
        )
