"""CUDA storages, whose constructor and resizing name the real allocator."""

from typing import Any

import torch

from .. import native
from ..patching import Patch

_registrations = torch.library.Library("inductor", "IMPL")


def _new_storage(cls: type, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    torch.cuda._lazy_init()
    with torch.cuda.device(device):
        return torch._C.StorageBase.__new__(cls, *args, allocator=native.allocator_address())  # type: ignore[call-arg]


def install() -> None:
    Patch("torch:UntypedStorage", "making a CUDA storage").replace(__new__=_new_storage)

    @Patch("torch:UntypedStorage.resize_", "resizing a CUDA storage").wrap
    def resize(original: Any, storage: torch.UntypedStorage, size: int) -> Any:
        if storage.device.type != "cuda" or size < 0:
            return original(storage, size)
        native.resize_storage(storage, size)
        return storage

    # A lazy clone is copy-on-write in its backing storage.
    for question in ("_is_cow_tensor", "_data_address"):

        @Patch(f"torch._C:{question}", "questions about lazy clones").wrap
        def ask(original: Any, tensor: torch.Tensor) -> Any:
            if not (tensor.is_cuda and type(tensor) in (torch.Tensor, torch.nn.Parameter)):
                return original(tensor)
            with native.AccessScope("_lazy_clone", tensor.device, native.ScopeKind.LOOK) as scope:
                return original(scope.read(tensor))

    # What torch.compile and FSDP trace in place of that method.
    def resize_bytes(tensor: torch.Tensor, size: int) -> None:
        tensor.untyped_storage().resize_(size)

    _registrations.impl("resize_storage_bytes_", resize_bytes, "CUDA")
