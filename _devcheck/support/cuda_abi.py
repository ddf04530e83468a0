"""A GPU profile in the forms in which the CUDA runtime's C functions return it."""

import ctypes

from .gpus import KIB, Gpu

THREADS_PER_BLOCK, REGISTERS, WARP, SHARED_MEMORY_PER_BLOCK = 1024, 65536, 32, 48 * KIB
_BLOCK, GRID = [1024, 1024, 64], [2**31 - 1, 65535, 65535]
_BYTES_OF_DEVICE_PROP = 1008  # CUDA 13's; CUDA 12's has only reserved fields beyond


def device_name(gpu: Gpu) -> str:
    return f"{gpu.product} (simulated by torch_devcheck)"


def device_attributes(gpu: Gpu) -> dict[int, int]:
    """By cudaDeviceAttr. The others are 0."""
    return {
        **dict(enumerate([THREADS_PER_BLOCK, *_BLOCK, *GRID, SHARED_MEMORY_PER_BLOCK], start=1)),
        10: WARP,
        12: REGISTERS,
        13: gpu.clock_mhz * 1000,
        16: gpu.multiprocessors,
        36: gpu.memory_clock_mhz * 1000,
        37: gpu.memory_bus_bits,
        38: gpu.l2_cache,
        39: gpu.threads_per_multiprocessor,
        41: 1,  # unified addressing
        75: gpu.capability[0],
        76: gpu.capability[1],
        81: gpu.shared_memory_per_multiprocessor,
        82: REGISTERS,
        95: 1,  # cooperative launches
        97: gpu.shared_memory_per_block_optin,
        106: gpu.blocks_per_multiprocessor,
    }


def device_properties(gpu: Gpu) -> bytes:
    """A cudaDeviceProp. Its layout follows CUDA's version, as do the bindings of a CUDA wheel."""
    from cuda.bindings import runtime

    facts = {
        "name": device_name(gpu).encode().ljust(256, b"\0"),
        "major": gpu.capability[0],
        "minor": gpu.capability[1],
        "totalGlobalMem": gpu.total_memory,
        "multiProcessorCount": gpu.multiprocessors,
        "l2CacheSize": gpu.l2_cache,
        "memoryBusWidth": gpu.memory_bus_bits,
        "warpSize": WARP,
        "maxThreadsPerBlock": THREADS_PER_BLOCK,
        "maxThreadsDim": _BLOCK,
        "maxGridSize": GRID,
        "regsPerBlock": REGISTERS,
        "regsPerMultiprocessor": REGISTERS,
        "maxThreadsPerMultiProcessor": gpu.threads_per_multiprocessor,
        "maxBlocksPerMultiProcessor": gpu.blocks_per_multiprocessor,
        "sharedMemPerBlock": SHARED_MEMORY_PER_BLOCK,
        "sharedMemPerBlockOptin": gpu.shared_memory_per_block_optin,
        "sharedMemPerMultiprocessor": gpu.shared_memory_per_multiprocessor,
        "unifiedAddressing": 1,
        "cooperativeLaunch": 1,
    }
    properties = runtime.cudaDeviceProp()
    for field, value in facts.items():
        setattr(properties, field, value)
    return ctypes.string_at(properties.getPtr(), _BYTES_OF_DEVICE_PROP)
