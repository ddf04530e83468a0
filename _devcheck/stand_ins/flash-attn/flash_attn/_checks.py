"""What flash-attn refuses, in its words."""

from typing import Any

import torch
from torch import Tensor

from _devcheck.blame.explainer import Operand
from _devcheck.simulator.errors import misplacement, unsupported_calls

OP = "flash_attn"


def require(holds: object, words: str, hint: str, kind: str = "unsupported-call") -> None:
    __tracebackhide__ = True
    if not holds:
        unsupported_calls.refuse(OP, words, hint, kind=kind)


def assert_that(holds: object, words: str, hint: str) -> None:
    """For what flash-attn checks in Python."""
    __tracebackhide__ = True
    if not holds:
        unsupported_calls.refuse(OP, words, hint, exception=AssertionError)


def require_cuda(words: str, **tensors: Tensor) -> list[Tensor]:
    """The tensors, which have been moved if the run keeps going."""
    __tracebackhide__ = True
    gpus = [tensor.device for tensor in tensors.values() if tensor.is_cuda]
    device = gpus[0] if gpus else torch.device("cuda", torch.cuda.current_device())
    for name, tensor in tensors.items():
        if not tensor.is_cuda:
            operand, problem = Operand(name, tensor), "but runs only on a GPU"
            misplacement.misplaced_operand(OP, operand, device, problem, words, AssertionError)
    return [tensor if tensor.is_cuda else tensor.to(device) for tensor in tensors.values()]


def on_one_gpu(**given: Tensor | None) -> list[Any]:
    """The tensors, which have been moved if the run keeps going."""
    __tracebackhide__ = True
    tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
    gpus = [tensor.device for tensor in tensors.values() if tensor.is_cuda]
    device = gpus[0] if gpus else torch.device("cuda", torch.cuda.current_device())
    for name, tensor in tensors.items():
        if tensor.device == device:
            continue
        exception: type[Exception] = RuntimeError
        words, problem = f"{name} must be on CUDA", f"the rest on {device}"
        if not gpus:
            exception, problem = NotImplementedError, "but runs only on a GPU"
            words = (
                "Could not run 'flash_attn::_flash_attn_forward' with arguments from the 'CPU' "
                "backend."
            )
        elif tensor.is_cuda:
            words = "CUDA error: an illegal memory access was encountered"
        misplacement.misplaced_operand(OP, Operand(name, tensor), device, problem, words, exception)
    return [tensor if tensor is None else tensor.to(device) for tensor in given.values()]


def check_inputs(
    q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, **indices: Tensor | None
) -> None:
    __tracebackhide__ = True
    if torch.cuda.get_device_capability(q.device) < (8, 0):
        unsupported_calls.require_gpu(
            OP, "FlashAttention only supports Ampere GPUs or newer.", False, "8.0"
        )
    for holds, words, hint in [
        (
            q.dtype in (torch.float16, torch.bfloat16),
            "FlashAttention only support fp16 and bf16 data type",
            "compute q, k and v under autocast, or convert them to bfloat16 or float16",
        ),
        (k.dtype == q.dtype, "query and key must have the same dtype", "convert the key"),
        (v.dtype == q.dtype, "query and value must have the same dtype", "convert the value"),
        (
            slopes is None or slopes.dtype == torch.float32,
            "ALiBi slopes must have dtype fp32",
            "use .float()",
        ),
        *[
            (
                each.dtype == torch.int32,
                f"{name} must have dtype int32",
                "use .int(); cumsum gives int64",
            )
            for name, each in indices.items()
            if each is not None
        ],
    ]:
        require(holds, words, hint, "unsupported-dtype")
    require(
        q.size(-1) <= 256,
        "FlashAttention forward only supports head dimension at most 256",
        "use more heads, or F.scaled_dot_product_attention",
    )
    require(
        q.size(-2) % k.size(-2) == 0,
        "Number of heads in key/value must divide number of heads in query",
        "flash-attn takes (batch, length, heads, size), where PyTorch takes the heads first",
    )
    require(
        k.size(-1) == q.size(-1) and v.shape == k.shape,
        "v must have shape (batch_size, seqlen_k, num_heads_k, head_size)",
        "give q, k and v one head size, and k and v one shape",
    )
    require(
        slopes is None or (slopes.dim() in (1, 2) and slopes.size(-1) == q.size(-2)),
        "alibi_slopes must have shape (num_heads) or (batch_size, num_heads)",
        "give one slope for each head of the query",
    )


def check_batches(q: Tensor, k: Tensor) -> None:
    __tracebackhide__ = True
    require(
        q.dim() == k.dim() == 4 and len(q) == len(k),
        "k must have shape (batch_size, seqlen_k, num_heads_k, head_size)",
        "give q, k and v as (batch, length, heads, size)",
    )
    require(len(q) > 0, "batch size must be positive", "skip an empty batch")


def check_vector(name: str, vector: Tensor | None, length: int, words: str) -> None:
    __tracebackhide__ = True
    if vector is not None:
        require(vector.is_contiguous(), f"{name} must be contiguous", "call .contiguous()")
        hint = f"give it the shape ({length},)"
        require(vector.shape == (length,), f"{name} must have shape ({words})", hint)


def check_pages(cache: Tensor, table: Tensor, batch: int) -> None:
    __tracebackhide__ = True
    words = "Paged KV cache block size must be divisible by 256"
    require(cache.size(1) % 256 == 0, words, "use pages of 256 tokens")
    require(
        table.dim() == 2 and len(table) == batch,
        "block_table must have shape (batch_size, max_num_blocks_per_seq)",
        "give it a row for each sequence",
    )
    words = "block_table must have contiguous last dimension"
    require(table.stride(-1) == 1, words, "call .contiguous()")


def check_rotary_tables(q: Tensor, cos: Tensor, sin: Tensor | None, capacity: int) -> None:
    """Of flash_attn_with_kvcache."""
    __tracebackhide__ = True
    require(
        sin is not None, "If rotary cos is provided, rotary sin must also be provided", "pass it"
    )
    assert sin is not None
    words = "rotary_cos must have the same dtype as query"
    require(cos.dtype == sin.dtype == q.dtype, words, "convert it", "unsupported-dtype")
    turned = 2 * cos.size(1)
    require(turned <= q.size(-1), "rotary_dim must be <= headdim", "give each angle once")
    words = "Only rotary dimensions divisible by 16 are currently supported"
    require(turned % 16 == 0, words, "rotate q and k beforehand, with apply_rotary_emb")
    words = "cos/sin seqlen must be at least the seqlen of KV cache"
    require(len(cos) >= capacity, words, "make cos and sin as long as the cache")
    for name, table in {"rotary_cos": cos, "rotary_sin": sin}.items():
        require(table.is_contiguous(), f"{name} must be contiguous", "call .contiguous()")
