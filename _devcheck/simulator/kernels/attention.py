"""Direct calls of flash attention, on the efficient kernel of csrc/sim/kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..errors import reporter

aten = torch.ops.aten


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
        raise reporter.current().not_simulated(
            "flash attention's debug mask or lower-right causal mask"
        )
    out, log_sumexp, *seeds = aten._scaled_dot_product_efficient_attention(
        query, key, value, None, True, dropout, is_causal, scale=scale
    )
    return out, log_sumexp, None, None, query.size(2), key.size(2), *seeds, query.new_empty(0)


def flash_backward(*args: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    grad, query, key, value, out, log_sumexp, _, _, _, _, dropout, is_causal, *seeds = args
    saved = (query, key, value, None, out, log_sumexp, *seeds)
    backward = aten._scaled_dot_product_efficient_attention_backward
    return tuple(backward(grad, *saved, dropout, [False] * 4, is_causal, scale=scale)[:3])


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": flash,
    "_scaled_dot_product_flash_attention_backward": flash_backward,
}
