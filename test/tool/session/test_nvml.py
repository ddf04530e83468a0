"""NVML answers with the simulated GPUs, with or without torch."""

import ctypes
import os

import pytest
import torch
from support import devcheck_run

from _devcheck.support.gpus import CONTEXT

WITHOUT_TORCH = """
import sys
from ctypes import *
nvml, count, gpu, name = CDLL("libnvidia-ml.so.1"), c_uint(), c_void_p(), create_string_buffer(96)
print(nvml.nvmlDeviceGetCount_v2(byref(count)), nvml.nvmlInit_v2())
print(nvml.nvmlDeviceGetCount_v2(byref(count)), count.value)
print([nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(gpu)) for index in (2, 3)])
print([nvml.nvmlDeviceGetName(gpu, name, room) for room in (96, 4)], name.value[:8])
print(nvml.nvmlDeviceGetFanSpeed(gpu, byref(count)), nvml.nvmlDeviceGetName(None, name, 96))
print("torch" in sys.modules)
"""


def test_a_process_without_torch():
    done = devcheck_run("--gpu", "T4", "--devices", 3, "-c", WITHOUT_TORCH)
    assert done.stdout == "1 0\n0 3\n[0, 2]\n[0, 7] b'Tesla T4'\n3 2\nFalse\n", done.stderr


def test_a_gpu_is_chosen_by_its_uuid():
    source = "import torch; print(f'GPU-{torch.cuda.get_device_properties(0).uuid}', end='')"
    uuid = "GPU-00000000-0000-0000-0000-000000000002"
    assert devcheck_run("-c", source, env={"CUDA_VISIBLE_DEVICES": uuid}).stdout == uuid


@pytest.mark.simulated
def test_pytorchs_own_calls():
    uuids = [torch.cuda.get_device_properties(it).uuid for it in range(torch.cuda.device_count())]
    assert torch.cuda._raw_device_uuid_nvml() == [f"GPU-{each}" for each in uuids]
    with pytest.raises(AttributeError):
        ctypes.CDLL("libnvidia-ml.so.1").cuInit  # noqa: B018


@pytest.mark.simulated
def test_pynvml_follows_the_allocator():
    nvml = pytest.importorskip("pynvml")
    nvml.nvmlInit()
    gpu = nvml.nvmlDeviceGetHandleByIndex(1)

    def own():
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(gpu)
        return next(it.usedGpuMemory for it in processes if it.pid == os.getpid())

    held = torch.empty(64 << 20, dtype=torch.uint8, device="cuda:1")
    assert own() == torch.cuda.memory_reserved(1) + CONTEXT <= torch.cuda.device_memory_used(1)
    del held
    torch.cuda.empty_cache()
    assert own() == torch.cuda.memory_reserved(1) + CONTEXT
    memory = nvml.nvmlDeviceGetMemoryInfo(gpu, version=nvml.nvmlMemory_v2)
    assert memory.used + memory.free == torch.cuda.mem_get_info(1)[1]
    bus_id = nvml.nvmlDeviceGetPciInfo(gpu).busId
    assert nvml.nvmlDeviceGetIndex(nvml.nvmlDeviceGetHandleByPciBusId(bus_id)) == 1
    assert torch.cuda.utilization() == torch.cuda.memory_usage() == 0
    assert min(torch.cuda.temperature(), torch.cuda.power_draw(), torch.cuda.clock_rate()) > 0
    assert f"{os.getpid()} uses" in torch.cuda.list_gpu_processes(1)
    with pytest.raises(nvml.NVMLError_NotSupported):
        nvml.nvmlDeviceGetFanSpeed(gpu)
