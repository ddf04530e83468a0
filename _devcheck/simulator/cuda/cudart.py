"""``torch.cuda.cudart()``: the few runtime functions that PyTorch binds."""

import ctypes
import enum
import types

from .. import native
from ..patching import Patch
from . import contexts


class cudaError(enum.IntEnum):
    success = 0
    invalid_value = 1
    out_of_memory = 2
    already_registered = 712
    not_registered = 713

    @classmethod
    def _missing_(cls, value: object) -> "cudaError":
        unnamed = int.__new__(cls, value)  # type: ignore[call-overload]
        unnamed._name_, unnamed._value_ = "???", value
        return unnamed


_DESCRIPTIONS = {
    0: "no error",
    1: "invalid argument",
    2: "out of memory",
    3: "initialization error",
    9: "invalid configuration argument",
    100: "no CUDA-capable device is detected",
    101: "invalid device ordinal",
    400: "invalid resource handle",
    600: "device not ready",
    700: "an illegal memory access was encountered",
    710: "device-side assert triggered",
    712: "part or all of the requested memory range is already mapped",
    713: "pointer does not correspond to a registered memory region",
}


def _register(address: int, size: int, flags: int) -> cudaError:
    if not address or not size:
        return cudaError.invalid_value
    return cudaError.success if native.pin(address, size) else cudaError.already_registered


def _unregister(address: int) -> cudaError:
    return cudaError.success if native.unpin(address) else cudaError.not_registered


def _create_stream(place: int) -> cudaError:
    ctypes.c_void_p.from_address(place).value = native.foreign_stream()
    return cudaError.success


def install() -> None:
    cudart = types.SimpleNamespace(
        cudaError=cudaError,
        cudaGetErrorString=lambda code: _DESCRIPTIONS.get(int(code), "unrecognized error code"),
        cudaMemGetInfo=contexts.memory_info,
        cudaProfilerStart=lambda: cudaError.success,
        cudaProfilerStop=lambda: cudaError.success,
        cudaHostRegister=_register,
        cudaHostUnregister=_unregister,
        cudaStreamCreate=_create_stream,
        cudaStreamDestroy=lambda stream: cudaError.success,
    )
    Patch("torch.cuda", "torch.cuda.cudart()").replace(_cudart=cudart)
