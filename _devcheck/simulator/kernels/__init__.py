"""Python stand-ins for the ATen kernels that exist only on CUDA. They run on CUDA tensors."""

from collections.abc import Callable
from typing import Any

from . import attention, batch_norm, cells, variants

EMULATIONS: dict[str, Callable[..., Any]] = {
    **attention.KERNELS,
    **batch_norm.KERNELS,
    **variants.KERNELS,
    **cells.KERNELS,
}
