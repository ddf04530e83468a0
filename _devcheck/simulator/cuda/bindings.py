"""``torch._C._cuda_*``: missing on CPU wheels, and calling the absent driver on CUDA wheels.

Replacing this layer leaves the public functions of ``torch.cuda`` as PyTorch wrote them.
"""

import functools
import os
import re
import sys
import types
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from _devcheck.support import cuda_abi

from .. import native
from ..errors import reporter
from ..errors.replacements import nothing, unavailable
from ..memory import allocator, shortage, snapshots
from ..patching import Patch
from . import contexts, nvml

CUDA_VERSION = "13.0"  # what a CPU wheel claims
_ARCHITECTURES = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"  # those of that CUDA's wheel
_C: Any = torch._C


@functools.cache
def _note_hidden(setting: str) -> None:
    reporter.current().note_devices_hidden(setting)


def _visible_count() -> int:
    if not (count := len(native.visible_devices())):
        _note_hidden(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    return count


def _device_count() -> int:
    native.start_driver()
    return _visible_count()


def _init() -> None:
    if _device_count() == 0:
        raise RuntimeError("No CUDA GPUs are available")
    allocator.start()
    nvml.publish_memory()
    native.mark_initialised()
    reporter.current().note_cuda_started()
    generators = tuple(map(native.default_generator, range(_device_count())))
    torch.cuda.default_generators = generators  # type: ignore[assignment]


def _set_device(index: int) -> None:
    torch.cuda._lazy_init()
    native.set_device(index)


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous = native.current_device()
    _set_device(index)
    return int(previous)


class _CudaDeviceProperties(types.SimpleNamespace):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.uuid)


def _properties(index: int) -> _CudaDeviceProperties:
    physical, gpu = native.visible_devices()[index], reporter.current().settings.profile
    return _CudaDeviceProperties(
        name=cuda_abi.device_name(gpu),
        major=gpu.capability[0],
        minor=gpu.capability[1],
        total_memory=gpu.total_memory,
        multi_processor_count=gpu.multiprocessors,
        max_threads_per_multi_processor=gpu.threads_per_multiprocessor,
        max_threads_per_block=cuda_abi.THREADS_PER_BLOCK,
        regs_per_multiprocessor=cuda_abi.REGISTERS,
        warp_size=cuda_abi.WARP,
        shared_memory_per_block=cuda_abi.SHARED_MEMORY_PER_BLOCK,
        shared_memory_per_block_optin=gpu.shared_memory_per_block_optin,
        shared_memory_per_multiprocessor=gpu.shared_memory_per_multiprocessor,
        L2_cache_size=gpu.l2_cache,
        clock_rate=gpu.clock_mhz * 1000,
        memory_clock_rate=gpu.memory_clock_mhz * 1000,
        memory_bus_width=gpu.memory_bus_bits,
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName=cuda_abi.device_name(gpu),
        uuid=uuid.UUID(int=physical + 1),
        pci_domain_id=0,
        pci_bus_id=physical,
        pci_device_id=0,
    )


def _setting(getter: str, setter: str, initial: object) -> dict[str, Callable[..., Any]]:
    """A getter and a setter of a value that changes nothing here."""
    held = [initial]
    return {getter: lambda: held[0], setter: lambda value: held.__setitem__(0, value)}


def _stream_fields(stream: torch.Stream) -> tuple[int, int, int]:
    return stream.stream_id, stream.device_index, stream.device_type


def _functions() -> dict[str, Callable[..., Any]]:
    def current_stream(device: int) -> tuple[int, int, int]:
        return _stream_fields(_C._accelerator_getStream(device))

    return {
        "_cuda_init": _init,
        "_cuda_getDeviceCount": _device_count,
        "_cuda_isInBadFork": native.in_bad_fork,
        "_cuda_getDevice": native.current_device,
        "_cuda_setDevice": _set_device,
        "_cuda_exchangeDevice": _exchange_device,
        "_cuda_maybeExchangeDevice": lambda index: _exchange_device(index),  # dynamo needs two
        "_cuda_hasPrimaryContext": lambda device: torch.cuda.is_initialized(),
        "_cuda_canDeviceAccessPeer": lambda device, peer: device != peer,
        "_cuda_getArchFlags": _C._cuda_getArchFlags
        if torch.version.cuda
        else lambda: _ARCHITECTURES,
        "_cuda_getCompiledVersion": lambda: int(float(torch.version.cuda or 0) * 1000),
        "_cuda_synchronize": contexts.synchronize,
        "_cuda_get_sync_debug_mode": native.sync_debug_mode,
        "_cuda_set_sync_debug_mode": _set_sync_debug_mode,
        "_cuda_getCurrentStream": current_stream,
        "_cuda_getCurrentRawStream": lambda device: current_stream(device)[0],
        "_cuda_getDefaultStream": lambda device: (0, *current_stream(device)[1:]),
        "_cuda_getStreamFromExternal": lambda handle, device: (handle, *current_stream(device)[1:]),
        "_cuda_setStream": lambda **fields: _C._accelerator_setStream(torch.Stream(**fields)),
        **allocator.FUNCTIONS,
        **snapshots.FUNCTIONS,
        "_cuda_attach_out_of_memory_observer": shortage.observers.append,
        "_cuda_tunableop_is_enabled": lambda: False,
        **_setting("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10),
        **_setting(
            "_cuda_get_conv_benchmark_empty_cache", "_cudnn_set_conv_benchmark_empty_cache", True
        ),
        "_cuda_sleep": nothing,
        "_cuda_ipc_collect": nothing,
    }


def _set_sync_debug_mode(mode: int) -> None:
    if mode not in (0, 1, 2):
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    native.set_sync_debug_mode(mode)


def _unsupported() -> dict[str, Any]:
    """A refusal for every name of this layer; the type stubs list them in CPU wheels too."""
    path = Path(torch.__path__[0], "_C", "__init__.pyi")
    stubs = path.read_text("utf-8") if path.exists() else ""
    functions = re.findall(r"\ndef (_(?:cuda|nccl)_\w+)", stubs) + [
        name
        for name, value in vars(_C).items()
        if name.startswith(("_cuda_", "_nccl_")) and isinstance(value, types.BuiltinFunctionType)
    ]
    classes = [name for name in re.findall(r"\nclass (_cuda_\w+)", stubs) if not hasattr(_C, name)]
    return {
        **{name: unavailable(f"torch._C.{name}") for name in functions},
        **{name: type(name, (), {"__new__": unavailable(f"torch._C.{name}")}) for name in classes},
    }


def install() -> None:
    reason = "torch.cuda without a driver"
    functions = {**_unsupported(), **_functions()}
    Patch("torch._C", reason).provide(_has_cuda=True, **functions)
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.cuda.") and (imported := vars(module).keys() & functions.keys()):
            Patch(name, reason).replace(**{key: functions[key] for key in imported})
    Patch("torch.cuda", reason).replace(
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_C._cuda_maybeExchangeDevice,
        _is_in_bad_fork=native.in_bad_fork,
        _device_count_nvml=_visible_count,
        _cached_device_count=None,
        _CudaDeviceProperties=_CudaDeviceProperties,
        has_magma=True,
    )
    Patch("torch.cuda", "a GPU's properties").provide(_get_device_properties=_properties)
    built_with = torch.version.cuda
    Patch("torch.version", "a CUDA version on a CPU wheel").provide(
        cuda=built_with or CUDA_VERSION, _devcheck_true_cuda=built_with
    )
