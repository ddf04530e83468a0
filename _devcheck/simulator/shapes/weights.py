"""Keeping a model that is built or loaded on the CPU out of the host's memory."""

import contextvars
from typing import Any

import torch

from .. import native
from ..patching import Patch

_REASON = "keeping large weights out of the host's memory"
_is_loading = contextvars.ContextVar("is_loading", default=False)
# A file may hold data and not weights, so the first that are loaded stay real.
_allowance = [256 * 2**20]


def _is_large_on_host(tensor: Any) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and tensor.nbytes > native.largest_real(tensor.dtype)
        and not native.is_unbacked(tensor)
    )


def is_too_much_to_load(tensor: Any) -> bool:
    if not _is_large_on_host(tensor):
        return False
    _allowance[0] -= tensor.nbytes
    return _allowance[0] < 0


def _watch_torch_load() -> None:
    @Patch("torch.serialization:load", _REASON, also_in="torch").wrap
    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        token = _is_loading.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            _is_loading.reset(token)

    # In place, because the loader holds every storage until it is done.
    @Patch("torch._utils:_rebuild_tensor", _REASON).wrap
    def rebuild(original: Any, *args: Any) -> Any:
        tensor = original(*args)
        if _is_loading.get() and is_too_much_to_load(tensor):
            native.unback(tensor.untyped_storage())
        return tensor


def install() -> None:
    # Before it is initialised, which then costs nothing. Whoever else holds the data keeps it.
    @Patch("torch.nn:Parameter.__new__", _REASON).wrap
    def new_parameter(original: Any, cls: type, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with torch._C.DisableTorchFunction():
            if _is_large_on_host(data):
                native.forget_host_memory(data.untyped_storage())  # the new one counts instead
                data = native.make_up(data)
        return original(cls, data, *args, **kwargs)

    _watch_torch_load()
