"""For kernels that add CUDA's checks or layout to an op. Calling their own op runs the CPU's."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Kernel = Callable[..., Any]


def _call(refinement: Kernel, name: str, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    base, _, overload = name.partition(".")
    return refinement(
        getattr(getattr(torch.ops.aten, base), overload or "default"), *args, **kwargs
    )


def refining(refinement: Kernel, names: str) -> dict[str, Kernel]:
    """Kernels for the named ops, which pass `refinement` the op and then its arguments."""
    return {name: functools.partial(_call, refinement, name) for name in names.split()}


def with_strides(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def strides_on_cuda(op: Kernel, *args: Any) -> tuple[int, ...]:
    """PyTorch's meta kernels follow CUDA, where the backends differ."""

    def as_meta(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    return tuple(op(*tree_map_only(Tensor, as_meta, args)).stride())


def into(outs: dict[str, Tensor], results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The results, in the `out=` tensors if there are any."""
    for out, result in zip(outs.values(), results, strict=False):
        if out.shape != result.shape:  # it then gets the result's layout too
            out.resize_(result.numel()).as_strided_(result.shape, torch.empty_like(result).stride())
        out.copy_(result)
    return tuple(outs.values()) or results
