"""Attention over sequences of several lengths, padded for the kernel of csrc/sim/kernels."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import native
from ..errors import reporter
from ..errors.unsupported_calls import refuse, require_gpu

aten = torch.ops.aten
_TOP_LEFT, _BOTTOM_RIGHT = 1, 2  # the efficient kernel's kinds of causal mask


@dataclasses.dataclass
class _Sequences:
    """Where each sequence lies in a tensor of (batch, length, heads, size), or of packed rows."""

    starts: list[int] | None  # None if they are not packed
    lengths: list[int]

    @classmethod
    def of(cls, tensor: Tensor, offsets: Tensor | None, used: Tensor | None = None) -> "_Sequences":
        if offsets is None:
            found = cls(None, [tensor.size(1)] * len(tensor))
        else:
            edges = offsets.tolist()
            found = cls(edges[:-1], [end - start for start, end in itertools.pairwise(edges)])
        return found if used is None else cls(found.starts, used.tolist())

    def pad(self, tensor: Tensor) -> Tensor:
        """As (batch, heads, length, size)."""
        if self.starts is not None:
            rows, pairs = tensor.flatten(0, -3), zip(self.starts, self.lengths, strict=True)
            parts = [rows.narrow(0, start, length) for start, length in pairs]
            tensor = torch.nn.utils.rnn.pad_sequence(parts, batch_first=True)
        return tensor.transpose(1, 2)

    def unpad(self, padded: Tensor, like: Tensor) -> Tensor:
        padded = padded.transpose(1, 2)
        if self.starts is None:
            return padded
        packed = padded.new_zeros(*like.shape[:-1], padded.size(-1))
        for start, length, part in zip(self.starts, self.lengths, padded, strict=True):
            packed.flatten(0, -3).narrow(0, start, length).copy_(part[:length])
        return packed


@dataclasses.dataclass
class _Call:
    query: Tensor
    key: Tensor
    value: Tensor
    queries: _Sequences
    keys: _Sequences
    dropout: float
    scale: float | None
    window: tuple[int | None, int | None]  # how far left and right of the diagonal a query sees
    ends_are_aligned: bool
    bias: Tensor | None = None

    def _operands(self) -> list[Tensor]:
        query, device = self.queries.pad(self.query), self.query.device
        key, value = (
            self.keys.pad(each).repeat_interleave(query.size(1) // each.size(-2), 1)
            for each in (self.key, self.value)
        )
        rows, columns = (
            torch.tensor(each.lengths, device=device).view(-1, 1, 1, 1)
            for each in (self.queries, self.keys)
        )
        column = torch.arange(key.size(2), device=device)
        diagonal = torch.arange(query.size(2), device=device)[:, None]
        diagonal = diagonal + (columns - rows) * self.ends_are_aligned
        hidden = (column >= columns).expand(-1, 1, query.size(2), -1)
        left, right = self.window
        hidden = hidden if left is None or left < 0 else hidden | (column < diagonal - left)
        hidden = hidden if right is None or right < 0 else hidden | (column > diagonal + right)
        bias = query.new_zeros(()) if self.bias is None else self.bias
        return [query, key, value, torch.where(hidden, -torch.inf, bias)]

    def forward(self) -> tuple[Tensor, ...]:
        """The output, the padded log-sum-exp, and dropout's seed and offset."""
        out, *rest = aten._scaled_dot_product_efficient_attention(
            *self._operands(), True, self.dropout, scale=self.scale
        )
        return self.queries.unpad(out, self.query), *rest

    def backward(
        self,
        grad: Tensor,
        out: Tensor,
        log_sumexp: Tensor,
        random: Sequence[Tensor],
        for_bias: bool = False,
    ) -> tuple[Tensor, ...]:
        for_query, *for_keys, bias_grad = aten._scaled_dot_product_efficient_attention_backward(
            self.queries.pad(grad),
            *self._operands(),
            self.queries.pad(out),
            log_sumexp,
            *random,
            self.dropout,
            [True, True, True, for_bias],
            scale=self.scale,
        )
        grads = (
            self.keys.unpad(each.unflatten(1, (like.size(-2), -1)).sum(2), like).contiguous()
            for each, like in zip(for_keys, (self.key, self.value), strict=True)
        )
        return self.queries.unpad(for_query, self.query), *grads, bias_grad


def _laid_out_like(tensor: Tensor, model: Tensor) -> Tensor:
    is_alike = tensor.stride() == model.stride() or tensor.shape != model.shape
    return tensor if is_alike else torch.empty_like(model).copy_(tensor)


def _flash_call(
    tensors: tuple[Tensor, ...],
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
    **others: Tensor | None,
) -> _Call:
    op, (query, key, value, query_offsets, key_offsets) = "aten::_flash_attention_forward", tensors
    is_new_enough = reporter.current().settings.profile.capability >= (8, 0)
    require_gpu(op, "FlashAttention only supports Ampere GPUs or newer.", is_new_enough, "8.0")
    if query.dtype not in (torch.float16, torch.bfloat16):
        words = "FlashAttention only support fp16 and bf16 data type"
        refuse(op, words, "convert the inputs, or use autocast", kind="unsupported-dtype")
    for name in (name for name, tensor in others.items() if tensor is not None):
        raise reporter.current().not_simulated(f"flash attention's {name}", op)
    if block_table is not None:
        if seqused_k is None:
            seqused_k = key_offsets.diff()
        pages = block_table.clamp(0, len(key) - 1)  # entries past a sequence's end may be anything
        key, value = key[pages].flatten(1, 2), value[pages].flatten(1, 2)
        keys = _Sequences([row * key.size(1) for row in range(len(key))], seqused_k.tolist())
    else:
        keys = _Sequences.of(key, key_offsets, seqused_k)
    queries = _Sequences.of(query, query_offsets)
    window = window_size_left, 0 if is_causal else window_size_right
    return _Call(query, key, value, queries, keys, dropout, scale, window, ends_are_aligned=True)


def flash(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    *tensors, _, _, dropout, is_causal, wants_debug_mask = args
    if wants_debug_mask:
        raise reporter.current().not_simulated("a fused attention kernel's debug mask")
    call = _flash_call(tuple(tensors), dropout, is_causal, **options)
    out, log_sumexp, *random = call.forward()
    log_sumexp = log_sumexp[..., : max(call.queries.lengths), None]
    log_sumexp = call.queries.unpad(log_sumexp, call.query).squeeze(-1).mT.contiguous()
    state = torch.stack(random).to(out.device).view(torch.uint64)
    return _laid_out_like(out, call.query), log_sumexp, state, state.new_empty(()), out.new_empty(0)


def flash_into(out: Tensor, *args: Any, **options: Any) -> Tensor:
    result, log_sumexp, *_ = flash(*args, **options)
    out.copy_(result)
    return log_sumexp


def flash_backward(grad: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    *operands, out, log_sumexp, query_offsets, key_offsets, _, _, dropout, is_causal, state, _ = (
        args
    )
    call = _flash_call((*operands, query_offsets, key_offsets), dropout, is_causal, **options)
    log_sumexp = call.queries.pad(log_sumexp.mT[..., None]).squeeze(-1)
    return tuple(
        map(_laid_out_like, call.backward(grad, out, log_sumexp, (state, state)), operands)
    )


def _require_plain(op: str, offsets: Tensor | None, bias: Tensor | None, is_causal: int) -> None:
    if offsets is None or bias is not None or is_causal:
        raise reporter.current().not_simulated(f"calling {op} other than as varlen_attn does", op)


def packed_cudnn(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *args: Any, **options: Any
) -> tuple[Any, ...]:
    packing, (dropout, is_causal, wants_mask) = args[:4], (*args, 0, 0, 0)[5:8]
    _require_plain("aten::_cudnn_attention_forward", packing[0], bias, is_causal)
    out, log_sumexp, state, _, mask = flash(
        query, key, value, *packing, dropout, False, wants_mask, **options
    )
    return out, log_sumexp, *packing, *state.view(torch.int64).unbind(), mask


def packed_cudnn_backward(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    *tensors, seed, offset, bias = args[:9]
    *packing, dropout, is_causal = args[9:]
    _require_plain("aten::_cudnn_attention_backward", packing[0], bias, is_causal)
    state = torch.stack([seed, offset]) if dropout else seed
    return flash_backward(*tensors, *packing, dropout, False, state, None, **options)


def _efficient_call(
    tensors: tuple[Any, ...],
    dropout: float,
    mask_kind: int,
    scale: float | None = None,
    seqlen_k: Tensor | None = None,
    window_size: int | None = None,
    **tuning: Any,
) -> _Call:
    query, key, value, bias, query_offsets, key_offsets = tensors
    queries, keys = _Sequences.of(query, query_offsets), _Sequences.of(key, key_offsets, seqlen_k)
    window = window_size - 1 if window_size else None, 0 if mask_kind else None
    is_aligned = mask_kind == _BOTTOM_RIGHT
    return _Call(query, key, value, queries, keys, dropout, scale, window, is_aligned, bias)


def efficient(*args: Any, **options: Any) -> tuple[Any, ...]:
    dropout, mask_kind, wants_log_sumexp = (*args, False)[8:11]
    call = _efficient_call(args[:6], dropout, mask_kind, **options)
    out, log_sumexp, seed, offset = call.forward()
    log_sumexp = log_sumexp if wants_log_sumexp else log_sumexp[..., :0].contiguous()
    return out, log_sumexp, seed, offset, max(call.queries.lengths), max(call.keys.lengths)


def efficient_backward(grad: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    (
        query,
        key,
        value,
        bias,
        out,
        *offsets,
        _,
        _,
        log_sumexp,
        dropout,
        seed,
        offset,
        kind,
        for_bias,
    ) = args
    if log_sumexp.numel() == 0:
        hint = "run the forward pass with compute_log_sumexp=True"
        refuse(
            "aten::_efficient_attention_backward", "LSE is not correctly aligned (strideH)", hint
        )
    call = _efficient_call((query, key, value, bias, *offsets), dropout, kind, **options)
    return call.backward(grad, out, log_sumexp, (seed, offset), for_bias)


def _pack(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Nested tensors of (heads, length, size) as packed rows, and then their two offsets."""
    native.host_waits("aten::scaled_dot_product_attention")  # to upload the offsets
    batch, heads = (max(each.size(dim) for each in tensors) for dim in (0, 1))
    packed, offsets = [], []
    for tensor in tensors:
        parts = [part.expand(heads, -1, -1).transpose(0, 1) for part in tensor.unbind()]
        parts *= batch // len(parts)
        packed.append(torch.cat(parts))
        edges = list(itertools.accumulate(map(len, parts), initial=0))
        offsets.append(torch.tensor(edges, dtype=torch.int32, device=tensor.device))
    return *packed, *offsets[:2]


def _nest(packed: Tensor, offsets: Tensor) -> Tensor:
    parts = packed.split(offsets.diff().tolist())
    return torch._nested_tensor_from_tensor_list(parts).transpose(1, 2)


def nested_flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    wants_debug_mask: bool = False,
    scale: float | None = None,
) -> tuple[Any, ...]:
    *packed, query_offsets, key_offsets = _pack((query, key, value))
    longest = [int(each.diff().max()) for each in (query_offsets, key_offsets)]
    layout = query_offsets, key_offsets, *longest
    out, log_sumexp, *rest = flash(
        *packed, *layout, dropout, is_causal, wants_debug_mask, scale=scale
    )
    return _nest(out, query_offsets), log_sumexp, *layout, *rest


def nested_flash_backward(*args: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    packed = [_pack((each,))[0] for each in args[:5]]
    grads = flash_backward(*packed, *args[5:], scale=scale)
    query_offsets, key_offsets = args[6:8]
    return tuple(map(_nest, grads, (query_offsets, key_offsets, key_offsets)))


def nested_efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_log_sumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    *packed, query_offsets, key_offsets = _pack((query, key, value))
    tensors = (*packed, None, query_offsets, key_offsets)
    out, *rest = _efficient_call(tensors, dropout, _TOP_LEFT * is_causal, scale).forward()
    return _nest(out, query_offsets), *rest


KERNELS: dict[str, Callable[..., Any]] = {
    "_flash_attention_forward": flash,
    "_flash_attention_forward_no_dropout_inplace": flash_into,
    "_flash_attention_backward": flash_backward,
    "_cudnn_attention_forward": packed_cudnn,
    "_cudnn_attention_backward": packed_cudnn_backward,
    "_efficient_attention_forward": efficient,
    "_efficient_attention_backward": efficient_backward,
}
NESTED_KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": nested_flash,
    "_scaled_dot_product_flash_attention_backward": nested_flash_backward,
    "_scaled_dot_product_efficient_attention": nested_efficient,
}
