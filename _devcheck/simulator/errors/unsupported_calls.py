"""Calls that CUDA refuses for something other than placement."""

import builtins
import warnings
from collections.abc import Sequence
from typing import NoReturn

import torch

from _devcheck.support.names import cxx_name, dtype_name, short_name

from . import reporter

_DTYPE_HINTS = {
    "_amp_foreach_non_finite_check_and_unscale_": (
        "GradScaler takes float32 gradients; bfloat16 needs no scaling, so pass enabled=False"
    ),
    "native_layer_norm": "convert the layer or its input, or run it under torch.autocast",
}


def refuse(
    op: str,
    words: str,
    hint: str,
    problem: str = "",
    kind: str = "unsupported-call",
    exception: type[Exception] = RuntimeError,
) -> NoReturn:
    """Raise with CUDA's `words`, which also serve as the `problem` unless that is given."""
    __tracebackhide__ = True
    active = reporter.current()
    finding = active.here(kind, f"{short_name(op)}: {problem or words}", op, hint)
    if words.startswith("CUDA error"):
        exception = torch.AcceleratorError
    raise active.error(exception, words, finding)


def require_gpu(op: str, words: str, is_supported: bool, needs: str) -> None:
    __tracebackhide__ = True
    if not is_supported:
        gpu = reporter.current().settings.profile
        refuse(
            op,
            words,
            "check torch.cuda.get_device_capability() and fall back, or choose a GPU with --gpu",
            "it needs compute capability {}, and the {} has {}.{}".format(
                needs, gpu.name, *gpu.capability
            ),
            "unsupported-gpu",
        )


def refuse_dtypes(
    op: str, exception: str, words: str, tensors: Sequence[tuple[str, torch.Tensor]]
) -> NoReturn:
    __tracebackhide__ = True
    name, active = short_name(op), reporter.current()
    if name.endswith("convolution") and _is_depthwise(*(tensor for _, tensor in tensors[:2])):
        x = tensors[0][1]
        kernel = "conv_depthwise3d" if x.dim() == 5 else "conv_depthwise2d_forward_cuda"
        if not x.is_floating_point() or x.itemsize == 1:  # these go round cuDNN
            exception = "NotImplementedError"
            words = f"\"{kernel}\" not implemented for '{cxx_name(x.dtype)}'"
    dtypes = {argument.partition("[")[0]: tensor.dtype for argument, tensor in tensors}
    inexact = {key: dtype for key, dtype in dtypes.items() if dtype.is_floating_point}
    if words.endswith("without overflow"):
        narrow = dtype_name(tensors[0][1].dtype)
        message = f"{name} got a number that {narrow} cannot hold, which only the CPU lets pass"
        hint = f"use torch.finfo(torch.{narrow}).min or .max, or an infinity"
    elif "not implemented for" not in words and len(set(inexact.values())) > 1:
        mix = ", ".join(f"`{key}` {dtype_name(dtype)}" for key, dtype in inexact.items())
        message = f"{name} has no CUDA kernel for this mix of dtypes: {mix}"
        hint = "convert these to one dtype"
    else:
        named = (each for each in dtypes.values() if f"'{cxx_name(each)}'" in words)
        dtype = next(named, next(iter(dtypes.values()), None))
        message = f"{name} has no CUDA kernel for {dtype_name(dtype) if dtype else 'this dtype'}"
        hint = "convert to a dtype that it has, such as float32, or compute on the CPU"
    finding = active.here("unsupported-dtype", message, op, _DTYPE_HINTS.get(name, hint))
    raise active.error(getattr(builtins, exception), words, finding)


def _is_depthwise(x: torch.Tensor, weight: torch.Tensor) -> bool:
    has_channels = x.dim() == weight.dim() > 2 and x.size(1) > 1
    return has_channels and weight.size(1) == 1 and len(weight) % x.size(1) == 0


def alert_nondeterministic(op: str, kernel: str) -> None:
    __tracebackhide__ = True
    words = (
        f"{kernel} does not have a deterministic implementation, but you set "
        "'torch.use_deterministic_algorithms(True{})'. "
    )
    request = (
        "You can {}file an issue at https://github.com/pytorch/pytorch/issues to help us "
        "prioritize adding deterministic support for this operation."
    )
    if torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn(words.format(", warn_only=True") + request.format(""), stacklevel=3)
        return
    refuse(
        op,
        words.format("")
        + "You can turn off determinism just for this operation, or you can use the "
        + "'warn_only=True' option, if that's acceptable for your application. "
        + request.format("also "),
        "use another op, compute this one on the CPU, or pass warn_only=True",
        "its CUDA kernel is not deterministic, which use_deterministic_algorithms(True) forbids",
        "nondeterministic",
    )
