"""The dtypes and the rank that cuDNN demands of the batch norms that PyTorch gives to it."""

from typing import Any

import torch
from torch import Tensor

from _devcheck.support.names import cxx_name

from ..errors.unsupported_calls import refuse

_NAMES = ("input", "weight", "bias", "running_mean", "running_var")
_DTYPES = (torch.float16, torch.float32, torch.float64)


def _is_chosen(x: Tensor, weight: Tensor | None, bias: Tensor | None, is_training: bool) -> bool:
    if weight is None or bias is None or x.dim() < 3 or not torch.backends.cudnn.enabled:
        return False
    has_bfloat16 = torch.bfloat16 in (x.dtype, weight.dtype)
    return (
        0 < x.numel() < 2**31 - 1
        and x.size(0) <= (880_801 if is_training else 65_535)
        and not has_bfloat16
        and (x.dtype != torch.half or weight.dtype == torch.float32)
    )


def check(op: str, x: Tensor, *others: Tensor | None, is_training: bool = True) -> None:
    """`others` are the weight, the bias and the running statistics."""
    __tracebackhide__ = True
    tensors = [each for each in (x, *others) if each is not None]
    is_too_deep = x.dim() > 5 and type(x) is Tensor  # a traced call never reaches cuDNN
    is_usual = all(each.dtype == torch.float32 for each in tensors) and not is_too_deep
    if is_usual or not _is_chosen(x, others[0], others[1], is_training):
        return
    first = 1 if x.dtype == torch.half else 0
    for position, tensor in enumerate((x, *others)):
        if position > first and tensor is not None and tensor.dtype != tensors[first].dtype:
            words = (
                f"Expected tensor for argument #{first + 1} '{_NAMES[first]}' to have the same "
                f"type as tensor for argument #{position + 1} '{_NAMES[position]}'; but type "
                f"{tensors[first].type()} does not equal {tensor.type()} (while checking arguments "
                "for cudnn_batch_norm)"
            )
            problem = f"cuDNN needs `{_NAMES[position]}` in the dtype of `{_NAMES[first]}`"
            refuse(op, words, "convert the whole layer at once", problem, "unsupported-dtype")
    if is_too_deep:
        words = (
            f"Expected 2 to 5 dimensions, but got {x.dim()}-dimensional tensor for argument #1 "
            "'input' (while checking arguments for cudnn_batch_norm)"
        )
        refuse(op, words, "pass input.flatten(2)", f"cuDNN takes 5 dimensions, and got {x.dim()}")
    if x.dtype not in _DTYPES:
        words = f"getCudnnDataTypeFromScalarType() not supported for {cxx_name(x.dtype)}"
        refuse(op, words, "convert to a floating dtype", kind="unsupported-dtype")


def _choose_backend(x: Tensor, *args: Any) -> Any:
    __tracebackhide__ = True
    check("aten::batch_norm", x, *args[:4], is_training=args[4])
    op = torch.ops.aten._batch_norm_impl_index.default
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, x, *args)


def register(library: torch.library.Library) -> None:
    for key in ("AutogradCUDA", "CUDA"):
        library.impl("_batch_norm_impl_index", _choose_backend, key)
