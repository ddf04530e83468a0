"""The public functions, with flash-attn's own parameters, which libraries inspect."""

from typing import Any

import torch
from torch import Tensor

from _devcheck.simulator.errors import reporter

from . import _passes
from ._attention import Options, fused, places, scored, spread
from ._checks import (
    OP,
    check_batches,
    check_inputs,
    check_pages,
    check_rotary_tables,
    check_vector,
    on_one_gpu,
    require,
)
from ._lengths import check_cache_holds, longest_of
from .layers.rotary import apply_rotary_emb

Window = tuple[int, int]
_flash_attn_forward = _wrapped_flash_attn_forward = _passes.forward
_flash_attn_backward = _wrapped_flash_attn_backward = _passes.backward


def _options(q: Tensor, dropout: float, scale: float | None, *rest: Any) -> Options:
    __tracebackhide__ = True
    options = Options(dropout, q.size(-1) ** -0.5 if scale is None else scale, *rest)
    words = "Softcapping does not support dropout for now"
    require(not (options.softcap > 0 and dropout > 0), words, "turn one of them off")
    return options


def _results(out: Tensor, log_sumexp: Tensor, options: Options, wants_all: bool) -> Any:
    if wants_all and options.dropout > 0:
        raise reporter.current().not_simulated("flash-attn's dropout mask", OP)
    return (out, log_sumexp, out.new_empty(0)) if wants_all else out


def _lengths(batch: Tensor) -> Tensor:
    return torch.full((len(batch),), batch.size(1), dtype=torch.int32, device=batch.device)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    __tracebackhide__ = True
    q, k, v, slopes = on_one_gpu(q=q, k=k, v=v, alibi_slopes=alibi_slopes)
    check_inputs(q, k, v, slopes)
    check_batches(q, k)
    options = _options(q, dropout_p, softmax_scale, causal, window_size, softcap, slopes)
    if options.needs_scores:
        out, log_sumexp = scored(q, k, v, options, _lengths(q), _lengths(k))
    else:
        out, log_sumexp = fused(q, k, v, options, None, None, q.size(1), k.size(1))
    return _results(out, log_sumexp, options, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    __tracebackhide__ = True
    indices = {
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "block_table": block_table,
    }
    q, k, v, slopes, rows, columns, pages = on_one_gpu(
        q=q, k=k, v=v, alibi_slopes=alibi_slopes, **indices
    )
    check_inputs(q, k, v, slopes, **indices)
    require(
        q.dim() == 3 and k.dim() == 3 + (pages is not None),
        "q must have shape (total_q, num_heads, head_size)",
        "give q, k and v as (tokens, heads, size)",
    )
    options = _options(q, dropout_p, softmax_scale, causal, window_size, softcap, slopes)
    require(rows.numel() > 1, "batch size must be positive", "begin the offsets with 0")
    check_vector("cu_seqlens_q", rows, rows.numel(), "batch_size + 1")
    check_vector("cu_seqlens_k", columns, rows.numel(), "batch_size + 1")
    # The forward pass has a block for some queries, and the backward pass one for some keys.
    has_backward = torch.is_grad_enabled() and any(each.requires_grad for each in (q, k, v))
    longest = (
        longest_of("q", rows, int(max_seqlen_q), len(q), is_used=True),
        longest_of(
            "k", columns, int(max_seqlen_k), len(k) if pages is None else None, has_backward
        ),
    )
    if pages is None and not options.needs_scores:
        return _results(
            *fused(q, k, v, options, rows, columns, *longest), options, return_attn_probs
        )
    if pages is None:
        k, v = spread(k, columns, longest[1]), spread(v, columns, longest[1])
    else:
        check_pages(k, pages, len(rows) - 1)
        k, v = k[pages].flatten(1, 2), v[pages].flatten(1, 2)
    out, log_sumexp = scored(
        spread(q, rows, longest[0]), k, v, options, rows.diff(), columns.diff()
    )
    sequence, position = places(rows, len(q))
    position = position.clamp(max=longest[0] - 1)  # rows past the last sequence are padding
    log_sumexp = log_sumexp[sequence, :, position].T.contiguous()
    return _results(out[sequence, position], log_sumexp, options, return_attn_probs)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return flash_attn_func(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return flash_attn_func(q, kv[:, :, 0], kv[:, :, 1], *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    packing = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(qkv[:, 0], qkv[:, 1], qkv[:, 2], *packing, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return flash_attn_varlen_func(q, kv[:, 0], kv[:, 1], *args, **kwargs)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    __tracebackhide__ = True
    if isinstance(cache_seqlens, int):
        cache_seqlens = torch.full(
            (len(q),), cache_seqlens, dtype=torch.int32, device=k_cache.device
        )
    indices = {
        "seqlens_k": cache_seqlens,
        "cache_batch_idx": cache_batch_idx,
        "leftpad_k": cache_leftpad,
        "block_table": block_table,
    }
    k_cache, v_cache, q, k, v, cos, sin, slopes, used, slots, first, pages = on_one_gpu(
        kcache=k_cache,
        vcache=v_cache,
        q=q,
        k=k,
        v=v,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        alibi_slopes=alibi_slopes,
        **indices,
    )
    check_inputs(q, k_cache, v_cache, slopes, **indices)
    options = _options(q, 0.0, softmax_scale, causal, window_size, softcap, slopes)
    if pages is None:  # then each sequence has one page
        pages = (torch.arange(len(q), device=q.device) if slots is None else slots)[:, None]
    else:
        require(slots is None, "Paged KVcache does not support cache_batch_idx", "pass only one")
        words = "We don't support Paged KV and leftpad_k running at the same time yet"
        require(first is None, words, "pass only one")
        check_pages(k_cache, pages, len(q))
    require(len(q) > 0, "batch size must be positive", "skip an empty batch")
    for name, vector in {"seqlens_k": used, "leftpad_k": first}.items():
        # The real function makes its arguments contiguous.
        check_vector(name, vector if vector is None else vector.contiguous(), len(q), "batch_size")
    require(
        cos is None or k is not None,
        "If rotary cos/sin are provided, new key / value to be appended to KV cache must also be "
        "provided",
        "pass k and v, or rotate q beforehand",
    )
    if used is not None:
        added = 0 if k is None else k.size(1)
        limit = "k_cache" if block_table is None else "block_table"
        check_cache_holds(used, added, pages.size(1) * k_cache.size(1), limit)
    if k is not None:
        require(
            used is not None,
            "If key is supplied, seqlens_k must also be passed in",
            "pass cache_seqlens",
        )
        require(v is not None, "If key is supplied, value must also be passed in", "pass v")
        check_inputs(q, k, v, None)
        require(
            len(k) == len(q) and k.shape[2:] == k_cache.shape[2:],
            "k must have shape (batch_size, seqlen_knew, num_heads_k, head_size_og)",
            "give k the cache's heads, and q's batch",
        )
        if cos is not None:
            check_rotary_tables(q, cos, sin, pages.size(1) * k_cache.size(1))
            k = apply_rotary_emb(k, cos, sin, rotary_interleaved, seqlen_offsets=used)
            # Without a mask, every query stands at the first new position.
            is_ordered = causal or max(window_size) >= 0
            queries = q if is_ordered else q.flatten(1, 2)[:, None]
            q = apply_rotary_emb(
                queries, cos, sin, rotary_interleaved, seqlen_offsets=used
            ).view_as(q)
        at, page_size = used[:, None] + torch.arange(k.size(1), device=q.device), k_cache.size(1)
        page = pages.gather(1, at // page_size)
        k_cache.data[page, at % page_size], v_cache.data[page, at % page_size] = k, v
        used = used + k.size(1)
    keys, values = k_cache[pages].flatten(1, 2), v_cache[pages].flatten(1, 2)
    results = scored(
        q, keys, values, options, _lengths(q), _lengths(keys) if used is None else used, first
    )
    return results if return_softmax_lse else results[0]
