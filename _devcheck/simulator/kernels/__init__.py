"""Python stand-ins for ATen kernels that only CUDA has, or that differ there, on CUDA tensors."""

from collections.abc import Callable
from typing import Any

from . import (
    attention,
    batch_norm,
    cells,
    cudnn_ctc,
    fft,
    grouped_matmul,
    linalg,
    matmul,
    rms_norm,
    variants,
)

EMULATIONS: dict[str, Callable[..., Any]] = {
    **attention.KERNELS,
    **batch_norm.KERNELS,
    **variants.KERNELS,
    **cells.KERNELS,
    **cudnn_ctc.KERNELS,
    **fft.KERNELS,
    **grouped_matmul.KERNELS,
    **linalg.KERNELS,
    **matmul.KERNELS,
    **rms_norm.KERNELS,
}
