"""Rotary position embeddings."""

import torch
from torch import Tensor

from .._attention import places
from .._checks import on_one_gpu


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """`x` is (batch, length, heads, size), or packed rows."""
    __tracebackhide__ = True
    x, cos, sin, cu_seqlens = on_one_gpu(x=x, cos=cos, sin=sin, cu_seqlens=cu_seqlens)
    if cu_seqlens is None:
        sequence = torch.arange(len(x), device=x.device)[:, None]
        position = torch.arange(x.size(1), device=x.device)
    else:
        sequence, position = places(cu_seqlens, len(x))
    position = position + (
        seqlen_offsets if isinstance(seqlen_offsets, int) else seqlen_offsets[sequence]
    )
    cos, sin, turned = cos[position, None].float(), sin[position, None].float(), 2 * cos.size(-1)
    pair_axis = -1 if interleaved else -2
    a, b = (
        x[..., :turned].float().unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair_axis)
    )
    rotated = torch.stack([a * cos - b * sin, a * sin + b * cos], pair_axis).flatten(-2)
    result = torch.cat([rotated.to(x.dtype), x[..., turned:]], -1)
    return x.copy_(result) if inplace else result
