"""CUDA's fused attention kernels, on the CPU's fused one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..native import native
from ..reporting import not_simulated

aten = torch.ops.aten


def _on_host(op: str, *args: Any, attn_mask: Tensor | None, scale: float | None) -> list[Tensor]:
    *_, dropout, _ = args
    if dropout != 0:
        raise not_simulated("dropout in a direct call of a fused attention kernel")
    views = [native.host_view(each) if isinstance(each, Tensor) else each for each in args]
    mask = None if attn_mask is None else native.host_view(attn_mask)
    with torch._C._ExcludeDispatchKeyGuard(
        torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
    ):
        results = getattr(aten, op).default(*views, attn_mask=mask, scale=scale)
    return [native.device_view(result, args[0].device) for result in results]


def _unused_seed() -> Tensor:
    return torch.zeros((), dtype=torch.int64, device="cpu")


def efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    op = "_scaled_dot_product_flash_attention_for_cpu"
    results = _on_host(op, query, key, value, dropout, is_causal, attn_mask=bias, scale=scale)
    return *results, _unused_seed(), _unused_seed()


def efficient_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    out: Tensor,
    log_sumexp: Tensor,
    seed: Tensor | None,
    offset: Tensor | None,
    dropout: float,
    wanted: list[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    if wanted[3]:
        raise not_simulated("the bias gradient in a direct call of a fused attention kernel")
    op = "_scaled_dot_product_flash_attention_for_cpu_backward"
    saved = (query, key, value, out, log_sumexp)
    return *_on_host(op, grad, *saved, dropout, is_causal, attn_mask=bias, scale=scale), None


def flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if return_debug_mask or (is_causal and query.size(2) != key.size(2)):
        raise not_simulated("flash attention's debug mask or lower-right causal mask")
    out, log_sumexp, *seeds = efficient(
        query, key, value, None, True, dropout, is_causal, scale=scale
    )
    return out, log_sumexp, None, None, query.size(2), key.size(2), *seeds, query.new_empty(0)


def flash_backward(*args: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    grad, query, key, value, out, log_sumexp, _, _, _, _, dropout, is_causal, _, _ = args
    saved = (query, key, value, None, out, log_sumexp, None, None)
    return efficient_backward(grad, *saved, dropout, [False] * 4, is_causal, scale=scale)[:3]


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_efficient_attention": efficient,
    "_scaled_dot_product_efficient_attention_backward": efficient_backward,
    "_scaled_dot_product_flash_attention": flash,
    "_scaled_dot_product_flash_attention_backward": flash_backward,
}
