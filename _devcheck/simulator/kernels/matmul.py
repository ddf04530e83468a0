"""Matrix products in the dtypes of tensor cores, with cuBLAS's rules for their shapes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from _devcheck.support.names import cxx_name

from ..errors import reporter
from ..errors.unsupported_calls import refuse, require_gpu
from .refining import into, refining

_HALVES = (torch.float16, torch.bfloat16)


def _with_out_dtype(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(*args: Any, out: Tensor | None = None, **scalars: Any) -> Tensor:
        *tensors, dtype = args
        given = tensors[-1].dtype
        if tensors[-2].dtype != given:
            raise RuntimeError("input dtypes must be the same")
        if dtype != given and (dtype != torch.float32 or given not in _HALVES):
            raise RuntimeError(
                "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs"
            )
        return product(*(tensor.to(dtype) for tensor in tensors), out=out, **scalars)

    return kernel


def _int_mm(op: Any, a: Tensor, b: Tensor, **out: Tensor) -> Tensor:
    __tracebackhide__ = True
    if a.dim() == b.dim() == 2:
        hint = "pad the matrices with zeros, or multiply small ones in float32"
        if len(a) <= 16:
            refuse(op.name(), f"self.size(0) needs to be greater than 16, but got {len(a)}", hint)
        for name, size in [("self", a.size(1)), ("mat2", b.size(1))]:
            if size == 0 or size % 8:
                words = (
                    f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {size}"
                )
                refuse(op.name(), words, hint)
    if a.dtype == torch.uint8:
        words = "expected scalar type Char but found Byte"
        refuse(op.name(), words, "only the CPU takes uint8; use int8", kind="unsupported-dtype")
    return op(a, b, **out)


def _require_float8_cores(op: str) -> None:
    __tracebackhide__ = True
    words = (
        "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, "
        "or ROCm MI300+"
    )
    require_gpu(op, words, reporter.current().settings.profile.capability >= (8, 9), "8.9")


def _check_scaled(op: str, a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
    __tracebackhide__ = True
    padding = "pad the inner dimension and mat2's columns to multiples of 16"
    if a.size(1) % 16:
        words = "Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: "
        refuse(op, words + "({}x{}).".format(*a.shape), padding)
    if b.size(1) % 16:
        refuse(op, "mat2 shape ({}x{}) must be divisible by 16".format(*b.shape), padding)
    for name, matrix in [("mat1", a), ("mat2", b)]:
        if "float8" not in str(matrix.dtype):
            words = f"Expected {name} to be Float8 or Float4_x2 matrix got {cxx_name(matrix.dtype)}"
            refuse(op, words, "convert it to torch.float8_e4m3fn", kind="unsupported-dtype")
        if str(matrix.dtype).endswith(("fnuz", "fnu")):
            words = f"Cannot convert ScalarType {cxx_name(matrix.dtype)} to cudaDataType."
            refuse(op, words, "convert it to torch.float8_e4m3fn", kind="unsupported-dtype")
    if a.dtype == b.dtype == torch.float8_e5m2:
        words = "Multiplication of two Float8_e5m2 matrices is not supported"
        refuse(op, words, "make one torch.float8_e4m3fn", "", "unsupported-dtype", ValueError)
    if bias is not None and dtype == torch.float32:
        refuse(op, "Bias is not supported when out_dtype is set to Float32", "add it afterwards")
    if bias is not None and (
        bias.dtype not in _HALVES or (dtype in _HALVES and bias.dtype != dtype)
    ):
        words = f"Bias must be BFloat16 or Half, as the output is, but got {cxx_name(bias.dtype)}"
        refuse(op, words, "convert the bias to out_dtype", kind="unsupported-dtype")
    if a.numel() and b.numel() and (a.stride(1) != 1 or b.stride(0) != 1):
        words = (
            "Only multiplication of row-major and column-major matrices is supported by cuBLASLt"
        )
        refuse(op, words, "pass mat1.contiguous() and mat2.t().contiguous().t()")


def _scaled_mm(
    op: Any,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    **out: Tensor,
) -> Tensor:
    __tracebackhide__ = True
    name, dtype = op.name(), dtype or (out["out"] if out else a).dtype
    _require_float8_cores(name)
    if a.dim() != 2 or b.dim() != 2 or a.size(1) != len(b):
        raise RuntimeError(
            f"mat1 and mat2 shapes cannot be multiplied ({[*a.shape]} and {[*b.shape]})"
        )
    are_floats = scale_a.dtype == scale_b.dtype == torch.float32
    is_by_row = scale_a.shape == (len(a), 1) and scale_b.shape == (1, b.size(1))
    is_whole = scale_a.numel() == scale_b.numel() == 1
    if not (are_floats and (is_whole or is_by_row)) and scale_a.numel() > 1:
        raise reporter.current().not_simulated("a matrix product with a scale for each block", name)
    if not (are_floats and (is_whole or is_by_row)) or a.itemsize > 1 or b.itemsize > 1:
        hint = "pass float8 matrices, and float32 scales of one element or of (M, 1) and (1, N)"
        refuse(name, "Invalid scaling configuration.", hint)
    _check_scaled(name, a, b, bias, dtype)
    if is_whole:
        scale_a, scale_b = scale_a.reshape(()), scale_b.reshape(())
    product = (a.float() @ b.float()) * scale_a * scale_b
    product = product if bias is None else product + bias.flatten()
    if dtype.itemsize == 1:  # cuBLAS saturates
        product = product if scale_result is None else product * scale_result.reshape(())
        product = product.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return into(out, (product.to(dtype),))[0]


def _scaled_mm_by_recipe(op: Any, a: Tensor, b: Tensor, *args: Any, **out: Tensor) -> Tensor:
    scales_a, _, _, scales_b, _, _, bias, dtype, *_ = args
    _require_float8_cores(op.name())
    if len(scales_a) != 1 or len(scales_b) != 1:
        raise reporter.current().not_simulated("a matrix product with two levels of scales")
    return _scaled_mm(op, a, b, scales_a[0], scales_b[0], bias, None, dtype, False, **out)


def _scaled_grouped_mm(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    words = (
        "torch._scaled_grouped_mm is only supported on CUDA devices with compute capability = "
        "[9.0, 10.0], or ROCm MI300+"
    )
    require_gpu(op.name(), words, reporter.current().settings.profile.capability >= (9, 0), "9.0")
    raise reporter.current().not_simulated(f"the CUDA kernel of {op.name()}", op.name())


KERNELS: dict[str, Callable[..., Any]] = {
    **{
        f"{name}.{overload}": _with_out_dtype(getattr(torch, name))
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    **refining(_int_mm, "_int_mm _int_mm.out"),
    **refining(_scaled_mm, "_scaled_mm _scaled_mm.out"),
    **refining(_scaled_mm_by_recipe, "_scaled_mm_v2 _scaled_mm_v2.out"),
    **refining(_scaled_grouped_mm, "_scaled_grouped_mm _scaled_grouped_mm_v2"),
}
