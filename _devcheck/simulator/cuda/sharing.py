"""CUDA tensors sent to another process. As with CUDA's IPC, both then see the same bytes."""

import threading
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from .. import native
from ..patching import Patch

# Device storages by their backing, so that tensors which share one when sent still do on arrival.
_storages = reductions.SharedCache()
_moving = threading.Lock()


def _remember(host: torch.Tensor, tensor: torch.Tensor) -> None:
    _storages[host.untyped_storage()._cdata] = reductions.StorageWeakRef(tensor.untyped_storage())


def _rebuild(
    host: torch.Tensor, device: torch.device, is_parameter: bool, requires_grad: bool
) -> torch.Tensor:
    torch.cuda._lazy_init()
    with native.AccessScope("receive_tensor", device, native.ScopeKind.LOOK) as scope:
        known = _storages.get(host.untyped_storage()._cdata)
        storage = known and torch.UntypedStorage._new_with_weak_ptr(known.cdata)
        if storage is None:
            _remember(host, tensor := scope.adopt(host))
        else:
            tensor = torch.empty(0, dtype=host.dtype, device=storage.device)
            tensor.set_(storage, host.storage_offset(), host.shape, host.stride())
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def install() -> None:
    @Patch(
        "torch.multiprocessing.reductions:reduce_tensor", "sending tensors to other processes"
    ).wrap
    def reduce_tensor(original: Any, tensor: torch.Tensor) -> Any:
        is_plain = tensor.layout == torch.strided and not tensor.is_nested
        if not (tensor.is_cuda and is_plain and tensor.is_leaf):
            return original(tensor)
        with native.AccessScope("send_tensor", tensor.device, native.ScopeKind.LOOK) as scope:
            _remember(host := scope.read(tensor), tensor)
        with _moving:
            if not host.is_shared():  # a queue pickles on its own thread, beside the program's work
                native.with_work_paused(host.untyped_storage().share_memory_)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return _rebuild, (host, tensor.device, is_parameter, tensor.requires_grad)

    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, reductions.reduce_tensor)
