import _ctypes
import collections

import pytest
import torch
from support import run, succeeded

from _devcheck.builder import loader, toolchain
from _devcheck.builder.library import CSRC, OPS, BuildError

NVML = """
extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int* major, int* minor) {
  *major = gpu == 1 ? 10 : 8; *minor = gpu == 1 ? 0 : 6; return 0;
}}
"""


@pytest.fixture
def cuda_torch(monkeypatch, tmp_path):
    """Pose as a CUDA 13 torch; the result installs an nvcc wrapper of a given release."""

    def install_nvcc(release):
        nvcc = tmp_path / "nvcc"
        nvcc.write_text(f"#!/bin/sh\necho 'release {release},'\necho '#$ TOP=/toolkit/bin/..'\n")
        nvcc.chmod(0o755)

    for name in ("CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST", "DEVCHECK_CUDA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    return install_nvcc


def test_the_toolkit_is_found_behind_a_wrapper_script(cuda_torch):
    cuda_torch("13.1")
    assert toolchain.find_nvcc().home == "/toolkit"


def test_an_nvcc_of_another_major_version_is_refused(cuda_torch):
    cuda_torch("12.4")
    with pytest.raises(
        BuildError, match=r"nvcc is CUDA 12\.4, but torch was built with CUDA 13\.0"
    ):
        toolchain.find_nvcc()


@pytest.mark.parametrize(
    ("mode", "gpus", "architectures"),
    [
        ("auto", [], ""),
        ("auto", ["8.6"], "8.6+PTX"),
        ("off", ["8.6"], ""),
        ("on", [], toolchain.DEFAULT_ARCHITECTURES),
    ],
)
def test_when_the_jit_route_runs_nvcc(mode, gpus, architectures, cuda_torch, monkeypatch):
    cuda_torch("13.0")
    monkeypatch.setenv("DEVCHECK_CUDA", mode)
    monkeypatch.setattr(toolchain, "gpu_architectures", lambda: gpus)
    assert loader.plan(OPS).architectures == architectures


def test_a_gpu_without_nvcc_is_a_note_unless_cuda_is_required(cuda_torch, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(toolchain, "gpu_architectures", lambda: ["8.6"])
    plan = loader.plan(OPS)
    assert plan.architectures == "" and "nvcc was not found" in plan.notes[-1]
    for mode, message in [("on", "DEVCHECK_CUDA=on, but nvcc"), ("yes", "auto, on and off")]:
        monkeypatch.setenv("DEVCHECK_CUDA", mode)
        with pytest.raises(BuildError, match=message):
            loader.plan(OPS)


def test_architectures_come_from_the_variable_then_the_gpus(monkeypatch, tmp_path):
    stub = tmp_path / "nvml.so"
    succeeded(run("c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", stub, input=NVML))
    handle = _ctypes.dlopen(str(stub))
    monkeypatch.setattr(_ctypes, "dlopen", lambda name: handle)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert toolchain.gpu_architectures() == ["8.6", "10.0"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0 8.0")
    assert toolchain.choose_architectures(["8.6"]) == "8.0;9.0"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert toolchain.gpu_architectures() == []


def test_no_kernel_is_built_for_a_simulated_gpu(sh):
    source = "from _devcheck.builder import toolchain; print(toolchain.gpu_architectures())"
    simulated = succeeded(sh("devcheck run --gpu T4 s.py", source))
    assert simulated == f"{toolchain.gpu_architectures()}\n"


def test_source_base_names_are_unique():
    # The JIT build names each object after its source's base name.
    names = collections.Counter(p.name for p in CSRC.rglob("*") if p.suffix in (".cpp", ".cu"))
    assert set(names.values()) == {1}
