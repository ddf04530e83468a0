"""Triton's CUDA driver, for the simulated devices."""

from typing import Any

import torch
from triton.backends.driver import GPUDriver
from triton.backends.nvidia.driver import CudaDriver

from _devcheck.support import cuda_abi

from ...errors import reporter
from .launch import Launcher

# Only loading the binary would tell. Programs divide by it, to size their grids.
_NOMINAL_REGISTERS = 32


class _Utilities:
    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[int, ...]:
        """Handles for a module and a function, registers, spills, and the most threads."""
        return 1, 1, _NOMINAL_REGISTERS, 0, cuda_abi.THREADS_PER_BLOCK

    def unload_module(self, module: int) -> None:
        pass

    def set_printf_fifo_size(self, size: int) -> None:
        pass

    def get_device_properties(self, device: int) -> dict[str, Any]:
        gpu = reporter.current().settings.profile
        return {
            "max_shared_mem": gpu.shared_memory_per_block_optin,
            "max_num_regs": cuda_abi.REGISTERS,
            "multiprocessor_count": gpu.multiprocessors,
            "warpSize": cuda_abi.WARP,
            "sm_clock_rate": gpu.clock_mhz * 1000,
            "mem_clock_rate": gpu.memory_clock_mhz * 1000,
            "mem_bus_width": gpu.memory_bus_bits,
        }


class Driver(CudaDriver):
    def __init__(self) -> None:
        GPUDriver.__init__(self)
        self.utils, self.launcher_cls = _Utilities(), Launcher

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        """There is no L2 cache to flush."""
        return torch.empty(1, dtype=torch.int, device="cuda")
