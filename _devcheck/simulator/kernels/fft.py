"""cuFFT's rule for half precision, and the strides of its results."""

from typing import Any

import torch
from torch import Tensor

from ..errors.unsupported_calls import refuse
from .refining import into, refining, strides_on_cuda, with_strides


def _transform(op: Any, x: Tensor, dims: list[int], *options: Any, **out: Tensor) -> Tensor:
    __tracebackhide__ = True
    if "r2c" in op.name() and x.is_complex():  # the CPU's error is of another class
        raise RuntimeError("Expected self.is_floating_point() to be true, but got false.")
    sizes = [x.size(dim) for dim in dims]
    if "c2r" in op.name():
        sizes[-1] = options[-1]
    if x.dtype in (torch.half, torch.complex32) and any(size & (size - 1) for size in sizes):
        refuse(
            op.name(),
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
            f"precision, but got a signal size of{sizes}",
            "convert to float32, or pad the signal with n= or s=",
            f"in half precision the sizes must be powers of two, and are {sizes}",
        )
    if out:
        return into(out, (op.overloadpacket.default(x, dims, *options),))[0]
    result = op(x, dims, *options)
    if len(dims) < 2:  # along one dimension the CPU's strides are the same
        return result
    wide = x.float() if x.is_floating_point() else x  # which every release's meta kernel takes
    return with_strides(result, strides_on_cuda(op, wide, dims, *options))


KERNELS = refining(_transform, "_fft_c2c _fft_r2c _fft_c2r _fft_c2c.out _fft_r2c.out _fft_c2r.out")
