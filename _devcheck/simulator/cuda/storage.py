"""CUDA storages, whose constructor and resizing name the real allocator, and passing them on."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from ..native import native
from ..patching import assign, wrap


def _new_storage(cls: type, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    torch.cuda._lazy_init()
    with torch.cuda.device(device):
        return torch._C.StorageBase.__new__(cls, *args, allocator=native.allocator_address())  # type: ignore[call-arg]


def _rebuild_shared(
    host: torch.Tensor, device: torch.device, is_parameter: bool, requires_grad: bool
) -> torch.Tensor:
    torch.cuda._lazy_init()
    tensor = native.device_view(host, device)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def install() -> None:
    assign(torch.UntypedStorage, __new__=_new_storage)

    @wrap(torch.UntypedStorage, "resize_")
    def resize(original: Any, storage: torch.UntypedStorage, size: int) -> Any:
        if storage.device.type != "cuda" or size < 0:
            return original(storage, size)
        native.resize_storage(storage, size)
        return storage

    # As with CUDA's IPC, both processes then see the same bytes.
    @wrap(reductions, "reduce_tensor")
    def reduce_tensor(original: Any, tensor: torch.Tensor) -> Any:
        is_plain = tensor.layout == torch.strided and not tensor.is_nested
        if not (tensor.is_cuda and is_plain and tensor.is_leaf):
            return original(tensor)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        host = native.host_view(tensor)
        return _rebuild_shared, (host, tensor.device, is_parameter, tensor.requires_grad)

    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, reductions.reduce_tensor)
