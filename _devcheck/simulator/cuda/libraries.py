"""What programs ask of cuDNN, NCCL, NVTX, attention and the profiler outside of any op."""

import itertools
import logging
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from ..errors.replacements import nothing
from ..patching import Patch

# What a CPU wheel claims.
_CUDNN_VERSION = (9, 10, 2)
_NCCL_VERSION = (2, 28, 9)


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


def _can_use(backend: Any) -> Callable[[Any, bool], bool]:
    def takes(call: Any, debug: bool) -> bool:
        tensors = call.query, call.key, call.value, call.attn_mask
        options = call.dropout, call.is_causal, call.enable_gqa, debug
        return native.attention_backend_takes(backend.value, *tensors, *options)

    return takes


def install(torch_has_cuda: bool, nccl_version: int | None) -> None:
    Patch("torch.cuda.nvtx", "NVTX's ranges").replace(_nvtx=_Nvtx())

    cudnn = getattr(torch._C, "_cudnn", None) if torch_has_cuda else None
    major, minor, patch = cudnn.getCompileVersion() if cudnn else _CUDNN_VERSION
    Patch("torch.backends.cudnn:m", "cuDNN's version").replace(
        _init=lambda: True, **{"__cudnn_version": major * 10000 + minor * 100 + patch}
    )
    major, minor, patch = _NCCL_VERSION
    nccl = nccl_version or major << 32 | minor << 16 | patch
    Patch("torch._C", "what cuDNN, NCCL and attention offer").provide(
        _has_cudnn=True,
        _nccl_version=lambda: nccl,
        _nccl_version_suffix=bytes,
        _is_flash_attention_available=lambda: True,
        _can_use_flash_attention=_can_use(torch._C._SDPBackend.FLASH_ATTENTION),
        _can_use_mem_efficient_attention=_can_use(torch._C._SDPBackend.EFFICIENT_ATTENTION),
        _can_use_cudnn_attention=_can_use(torch._C._SDPBackend.CUDNN_ATTENTION),
    )

    # CUPTI, and the CUDA events that stand in for it, would look for the driver.
    @Patch("torch.autograd.profiler:profile.__init__", "profiling without a driver").wrap
    def record_cpu_only(original: Any, profile: Any, *args: Any, **kwargs: Any) -> None:
        original(profile, *args, **kwargs)
        profile.profiler_kind = torch.autograd.ProfilerState.KINETO
        profile.kineto_activities = {torch.profiler.ProfilerActivity.CPU}

    # Our claim of a CUDA version makes a CPU wheel miss Triton aloud.
    logging.getLogger("torch.utils.flop_counter").addFilter(
        lambda record: "triton not found" not in str(record.msg)
    )
