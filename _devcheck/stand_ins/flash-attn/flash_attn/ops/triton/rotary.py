"""The rotation itself, which records no gradient."""

import torch
from torch import Tensor

from ..._attention import as_one_kernel, places
from ..._checks import assert_that, on_one_gpu


def _check(x: Tensor, cos: Tensor, sin: Tensor, offsets: int | Tensor, *sizes: int) -> None:
    __tracebackhide__ = True
    batch, length = sizes
    assert_that(
        cos.dim() == 2 and sin.shape == cos.shape,
        "cos and sin must have shape (seqlen_ro, rotary_dim / 2)",
        "give each angle once, with no batch dimension",
    )
    assert_that(
        2 * cos.size(1) <= x.size(-1),
        "rotary_dim must be <= headdim",
        "give each angle once; transformers' tables repeat them",
    )
    assert_that(x.size(-1) <= 256, "Only support headdim <= 256", "use more heads")
    assert_that(len(cos) >= length, "seqlen_ro must be >= seqlen", "make cos and sin longer")
    if isinstance(offsets, Tensor):
        assert_that(
            offsets.shape == (batch,) and offsets.dtype in (torch.int32, torch.int64),
            "seqlen_offsets must be int32 or int64, of shape (batch,)",
            "give one offset for each sequence",
        )
    else:
        words = "seqlen_offsets + seqlen must be <= seqlen_ro"
        assert_that(offsets + length <= len(cos), words, "make cos and sin longer")


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """`cos` and `sin` broadcast against half of the turned features."""
    turned, pair_axis = 2 * cos.size(-1), -1 if interleaved else -2
    a, b = x[..., :turned].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair_axis)
    pairs = torch.stack([a * cos - b * sin, a * sin + b * cos], pair_axis)
    return torch.cat([pairs.flatten(-2), x[..., turned:]], -1)


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """`x` is (batch, length, heads, size), or packed rows."""
    __tracebackhide__ = True
    given, offsets = x, seqlen_offsets if isinstance(seqlen_offsets, Tensor) else None
    x, cos, sin, ends, offsets = on_one_gpu(
        x=x, cos=cos, sin=sin, cu_seqlens=cu_seqlens, seqlen_offsets=offsets
    )
    assert_that(
        ends is None or max_seqlen is not None,
        "If cu_seqlens is passed in, then max_seqlen must be passed",
        "pass max_seqlen",
    )
    assert_that(
        x.dim() == (4 if ends is None else 3),
        "x must have shape (batch, seqlen, nheads, headdim), or with cu_seqlens one less",
        "give x a dimension for its heads",
    )
    sizes = x.shape[:2] if ends is None else (len(ends) - 1, max_seqlen)
    _check(x, cos, sin, seqlen_offsets, *sizes)

    def turn() -> Tensor:
        if ends is None:
            sequence = torch.arange(len(x), device=x.device)[:, None]
            position = torch.arange(x.size(1), device=x.device)
        else:
            sequence, position = places(ends, len(x))
        position = position + (seqlen_offsets if offsets is None else offsets[sequence])
        # The kernel leaves what lies past the tables as it is.
        is_listed, row = (position < len(cos))[..., None, None], position.clamp(max=len(cos) - 1)
        cosines = cos.detach()[row, None].float().where(is_listed, 1)
        sines = sin.detach()[row, None].float().where(is_listed, 0)
        turned = rotated(x.detach().float(), cosines, -sines if conjugate else sines, interleaved)
        if inplace:
            given.data.copy_(turned)  # a kernel's write does not count as a new version
            return given
        return turned.to(x.dtype)

    return as_one_kernel(turn)
