"""The transfers of ``torch.cuda.comm`` and ``DataParallel``, which would call the driver."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors.unsupported_calls import refuse
from ..patching import Patch

_HINT = "give it CUDA tensors whose sizes fit together, and a device for each"


def _check(op: str, holds: object, words: str) -> None:
    __tracebackhide__ = True
    if not holds:
        refuse(f"torch.cuda.comm.{op}".replace(".", "::"), words, _HINT)


def _check_on_gpu(op: str, tensors: Sequence[Tensor], role: str, quote: str = "'") -> None:
    for index, tensor in enumerate(tensors):
        _check(
            op,
            tensor.is_cuda,
            f"Expected all {role} tensors to be CUDA tensors, but {'output ' * (role == 'output')}"
            f"tensor at index {index} has device {quote}{tensor.device}{quote}",
        )


def _gpu(op: str, index: int) -> torch.device:
    _check(op, index >= 0, f"Expected non-negative device index, but got {index}")
    return torch.device("cuda", index)


def _resized(tensor: Tensor, dim: int, size: int) -> list[int]:
    sizes = list(tensor.shape)
    sizes[dim] = size
    return sizes


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(_gpu("broadcast", device), non_blocking=True) for device in devices]


def _broadcast_out(tensor: Tensor, outputs: Sequence[Tensor]) -> list[Tensor]:
    _check_on_gpu("broadcast", outputs, "output")
    for index, out in enumerate(outputs):
        _check(
            "broadcast",
            out.shape == tensor.shape,
            f"Expected all output tensors to have same shape as the source tensor {[*tensor.shape]}"
            f", but output tensor at index {index} has shape {[*out.shape]}",
        )
    return [out.copy_(tensor, non_blocking=True) for out in outputs]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    op, is_at_source = "broadcast_coalesced", all(t.get_device() == devices[0] for t in tensors)
    _check(op, is_at_source, f"All tensors must be on devices[0]: {devices[0]}")
    copies = [[tensor.detach().to(_gpu(op, each)) for tensor in tensors] for each in devices[1:]]
    return [list(tensors), *copies]


def _check_streams(streams: Any, devices: Sequence[int]) -> None:
    for index, (stream, device) in enumerate(zip(streams or (), devices, strict=False)):
        _check(
            "scatter",
            stream is None or stream.device_index == device,
            f"Expected the device associated with the stream at index {index} (was "
            f"{stream and stream.device_index}) to match the device supplied at that index "
            f"(expected {device})",
        )


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    _check("scatter", devices, "Expected at least one device to scatter to")
    _check(
        "scatter",
        sizes is None or len(sizes) == len(devices),
        "Expected devices and chunk_sizes to be of same length, but got "
        f"len(devices) = {len(devices)} and len(chunk_sizes) = {len(sizes or ())}",
    )
    _check_streams(streams, devices)
    chunks = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
    pairs = zip(chunks, devices, strict=False)
    return [chunk.to(_gpu("scatter", device), non_blocking=True) for chunk, device in pairs]


def _scatter_out(tensor: Tensor, outputs: Sequence[Tensor], dim: int, streams: Any) -> list[Tensor]:
    _check("scatter", outputs, "Expected at least one output tensor to scatter to")
    _check_on_gpu("scatter", outputs, "output")
    whole = tensor.size(dim)
    for index, out in enumerate(outputs):
        _check(
            "scatter",
            out.dim() == tensor.dim() and _resized(out, dim, whole) == [*tensor.shape],
            f"Output tensor at index {index} has incorrect shape: {[*out.shape]}. Expected same "
            f"shape except for scatter dim {dim % tensor.dim()} as the source tensor: "
            f"{[*tensor.shape]}",
        )
    sizes = [out.size(dim) for out in outputs]
    _check(
        "scatter",
        sum(sizes) == whole,
        f"Total size for output tensors along scatter dim {dim % tensor.dim()} does not match the "
        f"source tensor size at dim {dim % tensor.dim()}. Expected {whole}, but got total size "
        f"{sum(sizes)}",
    )
    _check_streams(streams, [out.get_device() for out in outputs])
    pairs = zip(outputs, tensor.split(sizes, dim), strict=True)
    return [out.copy_(chunk, non_blocking=True) for out, chunk in pairs]


def _gather(
    tensors: Sequence[Tensor], dim: int, destination: int | None, quote: str = ""
) -> Tensor:
    _check("gather", tensors, "Expected at least one tensor to gather from")
    _check_on_gpu("gather", tensors, "input", quote)
    first = tensors[0]
    first.size(dim)  # which checks its range
    for index, tensor in enumerate(tensors):
        _check(
            "gather",
            tensor.dim() == first.dim(),
            "Expected all input tensors to have the same number of dimensions, but tensor at "
            f"index {index}has {tensor.dim()} dimensions, (expected {first.dim()})",
        )
        expected = _resized(first, dim, tensor.size(dim))
        _check(
            "gather",
            [*tensor.shape] == expected,
            f"Input tensor at index {index} has invalid shape {[*tensor.shape]}, but expected "
            f"{expected}",
        )
    device = {-1: "cpu", None: "cuda"}.get(destination, f"cuda:{destination}")
    return torch.cat([tensor.to(device, first.dtype) for tensor in tensors], dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    whole = _gather(tensors, dim, out.get_device(), quote="'")
    words = f"Expected out tensor to have shape {[*whole.shape]}, but got {[*out.shape]}"
    _check("gather", out.shape == whole.shape, words)
    return out.copy_(whole)


def install() -> None:
    Patch("torch._C", "DataParallel's transfers").provide(
        _broadcast=_broadcast,
        _broadcast_out=_broadcast_out,
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=_scatter_out,
        _gather=_gather,
        _gather_out=_gather_out,
    )
    # Within one process, DataParallel then adds up gradients with ordinary ops.
    Patch("torch.cuda.nccl", "DataParallel's sums").replace(is_available=lambda tensors: False)
