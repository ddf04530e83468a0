"""CUDA's variants of common ops, and the ops that wait or lay out their results otherwise there."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from _devcheck.support.names import cxx_name, short_name

from .. import native
from ..errors.unsupported_calls import refuse
from .refining import into, refining

_LONG_ROW = 4096


def depthwise(
    x: Tensor, weight: Tensor, size: list[int], bias: Tensor | None, *args: Any
) -> Tensor:
    stride, padding, dilation = args
    return torch.convolution(
        x, weight, bias, stride, padding, dilation, False, [0] * len(size), x.size(1)
    ).contiguous()


def _cudnn_convolution(x: Tensor, weight: Tensor, padding: list[int], *args: Any) -> Tensor:
    stride, dilation, groups, *_ = args
    return torch.convolution(
        x, weight, None, stride, padding, dilation, False, [0] * len(padding), groups
    )


def _cudnn_transposed(x: Tensor, weight: Tensor, padding: list[int], *args: Any) -> Tensor:
    output_padding, stride, dilation, groups, *_ = args
    return torch.convolution(
        x, weight, None, stride, padding, dilation, True, output_padding, groups
    )


def _cudnn_add_relu(
    x: Tensor, weight: Tensor, z: Tensor | None, alpha: Any, bias: Tensor | None, *args: Any
) -> Tensor:
    """What torch.jit.optimize_for_inference puts in place of a convolution and what follows it."""
    stride, padding, dilation, groups = args
    result = torch.convolution(
        x, weight, bias, stride, padding, dilation, False, [0] * len(padding), groups
    )
    return (result if z is None else result.add_(z, alpha=1 if alpha is None else alpha)).relu_()


def _cudnn_relu(x: Tensor, weight: Tensor, *args: Any) -> Tensor:
    return _cudnn_add_relu(x, weight, None, None, *args)


def _rrelu(op: Any, x: Tensor, noise: Tensor, *args: Any, **out: Any) -> Tensor:
    """Each element takes a draw on CUDA, and only the negative ones on the CPU."""
    low, high, is_training, generator = args + (1 / 8, 1 / 3, False, None)[len(args) :]
    if not (is_training and x.is_floating_point() and noise.shape == x.shape):
        return op(x, noise, *args, **out)
    slopes = x.new_empty(x.shape).uniform_(low, high, generator=generator)
    result = x * noise.copy_(slopes.where(x <= 0, 1))
    return x.copy_(result) if op.name().endswith("_") else into(out, (result,))[0]


def _positive(op: Any, x: Tensor, *args: Any, **generator: Any) -> Tensor:
    """The CPU keeps these draws from 0 and 1 in float32, which half precision would undo."""
    draws = op(x, *args, **generator)
    limits = torch.finfo(draws.dtype)
    return draws.clamp_(limits.tiny, 1 - limits.eps / 2 if "dirichlet" in op.name() else None)


def _histc(
    op: Any, x: Tensor, bins: int = 100, low: float = 0, high: float = 0, **out: Tensor
) -> Any:
    if low == high and x.numel():  # the range is then the data's
        native.host_waits(op.name())
    return op(x, bins, low, high, **out)


def _isin(op: Any, elements: Tensor, tests: Tensor, **options: Any) -> Any:
    is_sorted = tests.numel() >= int(10 * elements.numel() ** 0.145)  # PyTorch's own threshold
    if is_sorted and elements.numel() and not options.get("assume_unique"):
        native.host_waits(op.name())
    return op(elements, tests, **options)


def _equal(op: Any, x: Tensor, other: Tensor) -> Any:
    if x.shape == other.shape and x.numel() and not x.is_set_to(other):
        native.host_waits(op.name())
    return op(x, other)


def _segment_reduce(op: Any, *args: Any, **options: Any) -> Any:
    if options.get("lengths") is not None and not options.get("unsafe"):  # they are checked
        native.host_waits(op.name())
    return op(*args, **options)


def _in_float32(op: Any, x: Tensor, weight: Tensor, scales: Tensor) -> Any:
    return op(x.float(), weight, scales.float()).to(x.dtype)


def _triangle(op: Any, *sizes: int, dtype: Any = None, **options: Any) -> Tensor:
    indices = op(*sizes, dtype=torch.int64, **options)
    if indices.numel() and dtype not in (None, torch.int32, torch.int64):
        words = f"\"{short_name(op.name())}_cuda\" not implemented for '{cxx_name(dtype)}'"
        refuse(op.name(), words, "use int64", "", "unsupported-dtype", NotImplementedError)
    return indices.to(dtype or torch.int64)


def _max_pool3d(op: Any, x: Tensor, *args: Any) -> Any:
    """The CPU's kernels refuse an unbatched input that is not contiguous."""
    if x.dim() != 4:
        return op(x, *args)
    return op(*(each.contiguous() if isinstance(each, Tensor) else each for each in (x, *args)))


def _nansum(op: Any, x: Tensor, *args: Any, **options: Any) -> Any:
    if x.is_complex():  # which the CPU's kernel refuses
        return torch.sum(x.masked_fill(x.isnan(), 0), *(args or [None]), **options)
    return op(x, *args, **options)


def _log_softmax_backward(op: Any, grad: Tensor, out: Tensor, dim: int, dtype: torch.dtype) -> Any:
    """CUDA sums a row as a tree. The CPU's running sum loses two digits over a vocabulary."""
    is_plain = grad.dtype == out.dtype == dtype == torch.float32 and grad.shape == out.shape
    if not (is_plain and out.dim() and out.size(dim) > _LONG_ROW and grad.device == out.device):
        return op(grad, out, dim, dtype)
    return out.contiguous().exp().mul_(grad.sum(dim, keepdim=True).neg_()).add_(grad)


def _nll_loss(op: Any, x: Tensor, target: Tensor, weight: Tensor | None, *args: Any) -> Any:
    """CUDA adds up in float32. The CPU's half-precision sum is percents off after a few rows."""
    if (
        x.dtype not in (torch.float16, torch.bfloat16)
        or getattr(weight, "dtype", x.dtype) != x.dtype
    ):
        return op(x, target, weight, *args)
    results = op(x.float(), target, None if weight is None else weight.float(), *args)
    return tuple(result.to(x.dtype) for result in results)


def _column_major(op: Any, *args: Any, **options: Any) -> Any:
    return op(*args, **options).t().contiguous().t()


KERNELS: dict[str, Callable[..., Any]] = {
    "_conv_depthwise2d": depthwise,
    "conv_depthwise3d": depthwise,
    "cudnn_convolution": _cudnn_convolution,
    "cudnn_convolution_transpose": _cudnn_transposed,
    "cudnn_convolution_relu": _cudnn_relu,
    "cudnn_convolution_add_relu": _cudnn_add_relu,
    "record_stream": native.record_stream,
    **refining(_rrelu, "rrelu_with_noise rrelu_with_noise_ rrelu_with_noise.out"),
    **refining(_positive, "_standard_gamma _sample_dirichlet"),
    **refining(_histc, "histc histc.out"),
    **refining(_equal, "equal"),
    **refining(_segment_reduce, "segment_reduce"),
    **refining(_in_float32, "_weight_int8pack_mm"),
    **refining(_triangle, "tril_indices triu_indices"),
    **refining(_max_pool3d, "max_pool3d_with_indices max_pool3d_with_indices_backward"),
    **refining(_isin, "isin.Tensor_Tensor isin.Tensor_Tensor_out"),
    **refining(_nansum, "nansum nansum.out"),
    **refining(_log_softmax_backward, "_log_softmax_backward_data"),
    **refining(_nll_loss, "nll_loss_forward nll_loss2d_forward"),
    **refining(_column_major, "nonzero_static"),
}
