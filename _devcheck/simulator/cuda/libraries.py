"""What programs ask of cudart, cuDNN, NCCL, NVTX and the profiler outside of any op."""

import enum
import itertools
import logging
import threading
import types
from typing import Any

import torch

from .. import native
from ..patching import assign, wrap
from .stand_ins import nothing

_CUDNN_VERSION = (9, 10, 2)
_NCCL_VERSION = (2, 28, 9)


class _Error(enum.IntEnum):
    success = 0


def _succeeds(action: Any) -> Any:
    def call(*args: Any) -> _Error:
        action(*args)
        return _Error.success

    return call


class _Nvtx(threading.local):
    depth = 0
    _handles = itertools.count(1)
    markA = rangeEnd = deviceRangeEnd = staticmethod(nothing)

    def rangePushA(self, message: str) -> int:
        self.depth += 1
        return self.depth - 1

    def rangePop(self) -> int:
        was_open = self.depth > 0
        self.depth -= was_open
        return self.depth if was_open else -1

    def rangeStartA(self, message: str, stream: int = 0) -> int:
        return next(self._handles)

    deviceRangeStart = rangeStartA


def install() -> None:
    cudart = types.SimpleNamespace(
        cudaError=_Error,
        cudaGetErrorString=str,
        cudaMemGetInfo=torch._C._accelerator_getMemoryInfo,
        cudaProfilerStart=_succeeds(nothing),
        cudaProfilerStop=_succeeds(nothing),
        cudaHostRegister=_succeeds(lambda address, size, flags: native.pin(address, size)),
        cudaHostUnregister=_succeeds(native.unpin),
    )
    assign(torch.cuda, _cudart=cudart)
    assign(torch.cuda.nvtx, _nvtx=_Nvtx())

    major, minor, patch = _CUDNN_VERSION
    cudnn: Any = torch.backends.cudnn.m  # type: ignore[attr-defined]
    assign(cudnn, _init=lambda: True, **{"__cudnn_version": major * 10000 + minor * 100 + patch})
    major, minor, patch = _NCCL_VERSION
    assign(
        torch._C,
        _has_cudnn=True,
        _nccl_version=lambda: major << 32 | minor << 16 | patch,
        _nccl_version_suffix=bytes,
        # Callers that ask then take their portable path.
        _can_use_flash_attention=lambda params, debug: False,
        _can_use_mem_efficient_attention=lambda params, debug: False,
        _can_use_cudnn_attention=lambda params, debug: False,
    )

    # CUPTI, and the CUDA events that stand in for it, would look for the driver.
    @wrap(torch.autograd.profiler.profile, "__init__")
    def record_cpu_only(original: Any, profile: Any, *args: Any, **kwargs: Any) -> None:
        original(profile, *args, **kwargs)
        profile.profiler_kind = torch.autograd.ProfilerState.KINETO
        profile.kineto_activities = {torch.profiler.ProfilerActivity.CPU}

    # Our claim of a CUDA version makes a CPU wheel miss Triton aloud.
    logging.getLogger("torch.utils.flop_counter").addFilter(
        lambda record: "triton not found" not in str(record.msg)
    )
