"""What flash-attn refuses, in its words."""

from typing import Any

import torch
from torch import Tensor

from _devcheck.blame.explainer import Operand
from _devcheck.simulator import native
from _devcheck.simulator.errors import misplacement, unsupported_calls

OP = "flash_attn"


def require(holds: object, words: str, hint: str, kind: str = "unsupported-call") -> None:
    __tracebackhide__ = True
    if not holds:
        unsupported_calls.refuse(OP, words, hint, kind=kind)


def check_cache_holds(used: Tensor, added: int, capacity: int, limit: str) -> None:
    """Version 2.8.3 does not check this; its kernel runs into other sequences' memory."""
    __tracebackhide__ = True
    if torch.compiler.is_compiling():
        return
    with native.AccessScope(OP, used.device) as scope:  # .tolist() would be a wait of the program's
        needed = max(scope.read(used).tolist(), default=0) + added
    require(
        needed <= capacity,
        f"a sequence has {needed} keys, and {limit} has room for {capacity}",
        "make the cache longer, or stop generating when it is full",
        "out-of-bounds",
    )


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
            "convert q, k and v to bfloat16 or float16; autocast does not do it here",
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
