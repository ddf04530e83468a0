"""Rotary position embeddings."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._checks import assert_that
from ..ops.triton.rotary import apply_rotary, rotated

Offsets = int | Tensor
Tables = tuple[Tensor, Tensor]


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    zeros = x.new_zeros(x.size(-1) // 2)
    return rotated(x, zeros, zeros + 1, interleaved)


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    return rotated(x, cos[..., None, :], sin[..., None, :], interleaved)


class ApplyRotaryEmb(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        cos: Tensor,
        sin: Tensor,
        interleaved: bool = False,
        inplace: bool = False,
        seqlen_offsets: Offsets = 0,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
    ) -> Tensor:
        __tracebackhide__ = True
        ctx.save_for_backward(cos, sin)
        ctx.options = options = seqlen_offsets, cu_seqlens, max_seqlen, interleaved
        return apply_rotary(x, cos, sin, *options, inplace)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        cos, sin = ctx.saved_tensors
        offsets, ends, longest, interleaved = ctx.options
        turned = apply_rotary(grad, cos, sin, offsets, ends, longest, interleaved, conjugate=True)
        return turned, *[None] * 7


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: Offsets = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """`x` is (batch, length, heads, size), or packed rows."""
    __tracebackhide__ = True
    options = interleaved, inplace, seqlen_offsets, cu_seqlens, max_seqlen
    return ApplyRotaryEmb.apply(x, cos, sin, *options)


apply_rotary_emb_func = apply_rotary_emb


class _RotateParts(torch.autograd.Function):
    """Turns the queries or keys within a packed tensor, in place."""

    @staticmethod
    def forward(
        ctx: Any,
        packed: Tensor,
        parts: list[tuple[int | slice, Tables]],
        interleaved: bool,
        offsets: Offsets,
    ) -> Tensor:
        __tracebackhide__ = True

        def turn(whole: Tensor, conjugate: bool) -> Tensor:
            __tracebackhide__ = True
            for heads, (cos, sin) in parts:
                options = offsets, None, None, interleaved, True, conjugate
                apply_rotary(whole[:, :, heads], cos, sin, *options)
            return whole

        ctx.turn = turn
        return turn(packed, False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        turn: Callable[[Tensor, bool], Tensor] = ctx.turn
        return turn(grad.contiguous(), True), None, None, None


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: Offsets = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """`qkv` is (batch, length, 3, heads, size), or has all three's heads in one dimension."""
    __tracebackhide__ = True
    queries: int | slice = 0
    keys: int | slice = 1
    if qkv.dim() == 5:
        assert_that(qkv.size(2) == 3, "qkv must hold three tensors", "stack them at dimension 2")
    else:
        assert_that(
            qkv.dim() == 4 and num_heads_q is not None and (qkv.size(2) - num_heads_q) % 2 == 0,
            "qkv must have num_heads_q + 2 * num_heads_k heads",
            "pass num_heads_q",
        )
        assert num_heads_q is not None
        queries, keys = slice(num_heads_q), slice(num_heads_q, (qkv.size(2) + num_heads_q) // 2)
    for_keys = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    parts = [(queries, (cos, sin)), (keys, for_keys)]
    return _RotateParts.apply(qkv, parts, interleaved, seqlen_offsets)


def apply_rotary_emb_kv_(
    kv: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False, seqlen_offsets: Offsets = 0
) -> Tensor:
    __tracebackhide__ = True
    is_packed = kv.dim() == 5 and kv.size(2) == 2
    assert_that(is_packed, "kv must hold two tensors", "stack them at dimension 2")
    return _RotateParts.apply(kv, [(0, (cos, sin))], interleaved, seqlen_offsets)


class RotaryEmbedding(torch.nn.Module):
    """With `scale_base`, XPos. Subclasses use the private names, so they are flash-attn's."""

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        self.dim, self.base = dim, float(base)
        self.interleaved, self.scale_base = interleaved, scale_base
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        scale = None if scale_base is None else (self._shares(device) + 0.4) / 1.4
        self.register_buffer("scale", scale, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def _shares(self, device: Any) -> Tensor:
        return torch.arange(0, self.dim, 2, device=device, dtype=torch.float32) / self.dim

    def _compute_inv_freq(self, device: Any = None) -> Tensor:
        return (self.base ** self._shares(device)).reciprocal()

    def _update_cos_sin_cache(self, seqlen: int, device: Any = None, dtype: Any = None) -> None:
        old = self._cos_cached
        is_usable = old is not None and (old.device, old.dtype) == (device, dtype)
        if is_usable and seqlen <= len(old) and not (self.training and old.is_inference()):
            return
        self._seq_len_cached = seqlen
        is_exact = self.inv_freq.dtype == torch.float32
        positions = torch.arange(seqlen, device=device, dtype=torch.float32)
        angles = positions.outer(self.inv_freq if is_exact else self._compute_inv_freq(device))
        tables = [angles.cos(), angles.sin()]
        if self.scale is not None and self.scale_base is not None:
            decay = self.scale ** ((positions[:, None] - seqlen // 2) / self.scale_base)
            self._cos_k_cached, self._sin_k_cached = ((it / decay).to(dtype) for it in tables)
            tables = [each * decay for each in tables]
        self._cos_cached, self._sin_cached = (each.to(dtype) for each in tables)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: Offsets = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """With `kv`, `qkv` holds only the queries."""
        __tracebackhide__ = True
        if max_seqlen is None and isinstance(seqlen_offset, int):
            max_seqlen = qkv.size(1) + seqlen_offset
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        tables = self._cos_cached, self._sin_cached
        for_keys = tables if self.scale is None else (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            arguments = *tables, *for_keys, self.interleaved, seqlen_offset, num_heads_q
            return apply_rotary_emb_qkv_(qkv, *arguments)
        return (
            apply_rotary_emb(qkv, *tables, self.interleaved, True, seqlen_offset),
            apply_rotary_emb_kv_(kv, *for_keys, self.interleaved, seqlen_offset),
        )
