"""The two passes by themselves, from which ring and sequence-parallel attention are built."""

from typing import Any

import torch
from torch import Tensor

from _devcheck.simulator.errors import reporter

from ._attention import Options, fused_with_state, padded
from ._checks import OP, check_batches, check_inputs, on_one_gpu


def _prepared(q: Tensor, k: Tensor, v: Tensor, options: Options) -> list[Tensor]:
    __tracebackhide__ = True
    if options.needs_scores:
        raise reporter.current().not_simulated("a single pass with a soft cap or ALiBi", OP)
    q, k, v = on_one_gpu(q=q, k=k, v=v)
    check_inputs(q, k, v, None)
    check_batches(q, k)
    return [q, k, v]


@torch.no_grad()
def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    __tracebackhide__ = True
    if return_softmax:
        raise reporter.current().not_simulated("flash-attn's dropout mask", OP)
    window = window_size_left, window_size_right
    options = Options(dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    q, k, v = _prepared(q, k, v, options)
    out, log_sumexp, state = fused_with_state(q, k, v, options, None, None, q.size(1), k.size(1))
    return out, log_sumexp, out.new_empty(0), state


@torch.no_grad()
def backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    __tracebackhide__ = True
    window = window_size_left, window_size_right
    options = Options(dropout_p, softmax_scale, causal, window, softcap, alibi_slopes)
    q, k, v = _prepared(q, k, v, options)
    state = q.new_zeros(2, dtype=torch.uint64) if rng_state is None else rng_state
    layout: tuple[Any, ...] = None, None, q.size(1), k.size(1), dropout_p, causal, state, state[0]
    grads = torch.ops.aten._flash_attention_backward(
        *map(padded, (dout, q, k, v, out)),
        softmax_lse.contiguous(),
        *layout,
        scale=softmax_scale,
        window_size_left=window_size_left,
        window_size_right=window_size_right,
    )
    for given, grad in zip((dq, dk, dv), grads, strict=True):
        if given is not None:
            given.copy_(grad[..., : q.size(-1)])
    return (dout.float() * out).sum(-1).transpose(1, 2)
