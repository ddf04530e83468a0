"""The functions of ``torch._C`` that steer the caching allocator and read its statistics."""

import os
import re
from collections.abc import Callable
from typing import Any

import torch

from _devcheck.support import torch_releases
from _devcheck.support.gpus import KIB, MIB

from .. import native
from ..errors import reporter, unsupported_calls
from ..errors.replacements import nothing

_C: Any = torch._C
_set_settings = _C._accelerator_setAllocatorSettings
_fractions: dict[int, float] = {}
_raw_blocks: dict[int, torch.UntypedStorage] = {}
_blas_sizes: dict[str, int] = {}  # those that the program has set


def settings_text() -> str:
    return os.environ.get("PYTORCH_CUDA_ALLOC_CONF", os.environ.get("PYTORCH_ALLOC_CONF", ""))


def start() -> None:
    """When CUDA is initialised, which is when PyTorch reads its variables."""
    native.read_allocator_settings()
    native.set_blas_workspace(_blas_size(), torch_releases.keeps_blas_workspaces())
    if fraction := re.search(r"per_process_memory_fraction *: *([0-9.]+)", settings_text()):
        for device in range(len(native.visible_devices())):
            _set_fraction(float(fraction[1]), device)


def _change_settings(text: str) -> None:
    _set_settings(text)
    native.read_allocator_settings()


def _blas_size() -> int:
    if "blas" in _blas_sizes:
        return _blas_sizes["blas"]
    if parts := re.findall(r":([0-9]+):([0-9]+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(int(size) * KIB * int(count) for size, count in parts)
    is_hopper = reporter.current().settings.profile.capability >= (9, 0)
    return 32 * MIB if is_hopper else 8 * MIB + 128 * KIB


def _set_size(library: str, size: int | None = None) -> None:
    _blas_sizes.pop(library, None)
    if size is not None:
        _blas_sizes[library] = size
    native.set_blas_workspace(_blas_size(), torch_releases.keeps_blas_workspaces())


def _set_fraction(fraction: float, device: int) -> None:
    native.set_memory_fraction(fraction, device)
    _fractions[device] = fraction


def _raw_alloc(size: int, stream: int) -> int:
    if size < 0:
        raise ValueError(f"Invalid memory size: {size}, which is negative")
    block = torch.UntypedStorage(size, device="cuda")
    _raw_blocks[block.data_ptr()] = block
    return block.data_ptr()


def _device_stats(device: int) -> dict[str, Any]:
    return {"num_oom_rejections": 0, **_C._accelerator_getDeviceStats(device)}


def _host_stats() -> dict[str, Any]:
    blocks, size, requests, active_size = native.host_memory_stats()
    taken, freed = blocks["allocated"], blocks["freed"]
    no_time = dict.fromkeys(["total", "max", "min", "avg"], 0)
    return {
        "num_host_alloc": taken,
        "num_host_free": freed,
        "allocations": blocks,
        "active_requests": requests,
        "allocated_bytes": size,
        "active_bytes": active_size,
        "host_alloc_time": {**no_time, "count": taken},
        "host_free_time": {**no_time, "count": freed},
    }


def _after_init(reset: Callable[[int], None]) -> Callable[[int], None]:
    """These do not initialise CUDA, so given an index they may find no allocator."""

    def checked(device: int) -> None:
        __tracebackhide__ = True
        if not torch.cuda.is_initialized():
            words = f"Invalid device argument {device}: did you call init?"
            problem = "CUDA is not initialised yet"
            unsupported_calls.refuse(
                "reset_memory_stats", words, "call torch.cuda.init() first", problem
            )
        reset(device)

    return checked


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_cuda_emptyCache": native.empty_cache,
    "_cuda_memoryStats": _device_stats,
    "_cuda_resetPeakMemoryStats": _after_init(_C._accelerator_resetPeakStats),
    "_cuda_resetAccumulatedMemoryStats": _after_init(_C._accelerator_resetAccumulatedStats),
    "_cuda_setMemoryFraction": _set_fraction,
    "_cuda_getMemoryFraction": lambda device: _fractions.get(device, 1.0),
    "_cuda_cudaCachingAllocator_raw_alloc": _raw_alloc,
    "_cuda_cudaCachingAllocator_raw_delete": lambda address: nothing(_raw_blocks.pop(address)),
    "_cuda_getAllocatorBackend": lambda: "native",
    "_cuda_cudaCachingAllocator_is_enabled": lambda: True,
    "_cuda_cudaCachingAllocator_enable": nothing,
    "_cuda_cudaCachingAllocator_set_allocator_settings": _change_settings,
    "_accelerator_setAllocatorSettings": _change_settings,
    "_cuda_clearCublasWorkspaces": native.clear_blas_workspaces,
    "_cuda_getCublasWorkspaceSize": _blas_size,
    "_cuda_setCublasWorkspaceSize": lambda size: _set_size("blas", size),
    "_cuda_resetCublasWorkspaceSize": lambda: _set_size("blas"),
    # cuBLASLt shares cuBLAS's.
    "_cuda_getCublasLtWorkspaceSize": lambda: _blas_sizes.get("lt", MIB),
    "_cuda_setCublasLtWorkspaceSize": lambda size: _set_size("lt", size),
    "_cuda_resetCublasLtWorkspaceSize": lambda: _set_size("lt"),
    "_cuda_hostMemoryStats": _host_stats,
    "_cuda_resetPeakHostMemoryStats": native.reset_host_peaks,
    "_cuda_resetAccumulatedHostMemoryStats": native.reset_host_totals,
    "_host_emptyCache": native.empty_host_cache,
}
