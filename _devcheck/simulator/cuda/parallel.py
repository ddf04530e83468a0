"""The transfers under ``DataParallel``, which only CUDA wheels have and which call the driver."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..patching import assign


def _gpu(index: int) -> torch.device:
    if index < 0:
        raise RuntimeError(f"Expected non-negative device index, but got {index}")
    return torch.device("cuda", index)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(_gpu(device), non_blocking=True) for device in devices]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError("All tensors must be on devices[0]: " + str(devices[0]))
    copies = [[tensor.detach().to(_gpu(device)) for tensor in tensors] for device in devices[1:]]
    return [list(tensors), *copies]


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    chunks = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
    return [c.to(_gpu(d), non_blocking=True) for c, d in zip(chunks, devices, strict=False)]


def _copy_into(outputs: Sequence[Tensor], sources: Sequence[Tensor]) -> list[Tensor]:
    return [out.copy_(each, non_blocking=True) for out, each in zip(outputs, sources, strict=True)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    for index, tensor in enumerate(tensors):
        if not tensor.is_cuda:
            raise RuntimeError(
                "Expected all input tensors to be CUDA tensors, but tensor at index "
                f"{index} has device {tensor.device}"
            )
    device = {-1: "cpu", None: "cuda"}.get(destination, f"cuda:{destination}")
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def install() -> None:
    assign(
        torch._C,
        _broadcast=_broadcast,
        _broadcast_out=lambda tensor, out: _copy_into(out, [tensor] * len(out)),
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=lambda tensor, out, dim, streams: _copy_into(
            out, tensor.split([each.size(dim) for each in out], dim)
        ),
        _gather=_gather,
        _gather_out=lambda tensors, out, dim: out.copy_(_gather(tensors, dim, out.get_device())),
    )
    # Within one process, DataParallel then adds up gradients with ordinary ops.
    assign(torch.cuda.nccl, is_available=lambda tensors: False)
