"""Finding and checking the C++ compiler, ninja and nvcc."""

import _ctypes
import ctypes
import dataclasses
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from _devcheck.support import platform

from .library import BuildError, torch_cuda_version

# Turing and later; the PTX serves newer GPUs. Every nvcc that torch 2.11+ pairs with has these.
DEFAULT_ARCHITECTURES = "7.5;8.0;9.0+PTX"
_CXX20_PROBE = "#include <concepts>\n#include <ranges>\nstatic_assert(std::integral<int>);\n"


@dataclasses.dataclass(frozen=True)
class Nvcc:
    path: str
    version: str
    home: str


def find_compiler() -> str:
    """Return the command of a C++20 compiler, or raise BuildError."""
    command = os.environ.get("CXX") or "c++"
    words = shlex.split(command)
    advice = f"Install GCC 11+ or Clang 16+ ({platform.COMPILER_ADVICE}), or point CXX at one."
    if not words or shutil.which(words[0]) is None:
        raise BuildError(f"no C++ compiler: `{command}` was not found. {advice}")
    probe = [*words, "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    if subprocess.run(probe, input=_CXX20_PROBE, capture_output=True, text=True).returncode != 0:
        raise BuildError(f"the compiler `{command}` cannot compile C++20. {advice}")
    return command


def find_ninja() -> str:
    """Return ninja's path, also from a virtual environment that is not activated."""
    try:
        from ninja import BIN_DIR
    except ImportError:
        BIN_DIR = ""
    path = shutil.which("ninja", path=BIN_DIR) or shutil.which("ninja")
    if path is None:
        raise BuildError("ninja was not found. Install it with: pip install ninja")
    return path


def find_python_headers() -> str:
    folder = sysconfig.get_path("include")
    if not Path(folder, "Python.h").is_file():
        raise BuildError(
            f"Python.h is not in {folder}. Install Python's headers "
            "(on Debian: apt install python3-dev)."
        )
    return folder


def find_nvcc() -> Nvcc:
    """Return an nvcc that suits the installed torch, or raise BuildError."""
    import torch

    cuda = torch_cuda_version()
    if cuda is None:
        raise BuildError(f"torch {torch.__version__} is not a CUDA build")
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    path = next(filter(None, map(shutil.which, places)), None)
    if path is None:
        raise BuildError(
            f"nvcc was not found (tried {', '.join(places)}). "
            f"Install the CUDA {cuda} toolkit, or set CUDA_HOME."
        )
    release = re.search(r"release (\d+\.\d+)", _output(path, "--version"))
    if release is None:
        raise BuildError(f"`{path} --version` gave no release number. Set CUDA_HOME to a toolkit.")
    if release[1].split(".")[0] != cuda.split(".")[0]:
        raise BuildError(
            f"{path} is CUDA {release[1]}, but torch was built with CUDA {cuda}. "
            "Set CUDA_HOME to a toolkit of the same major version."
        )
    if not home:
        # PyTorch takes the folder above nvcc's, which is wrong for a wrapper script; nvcc knows.
        top = re.search(r"^#\$ TOP=(.+)$", _output(path, "--dryrun", "-E", "none.cu"), re.M)
        home = os.path.normpath(top[1]) if top else str(Path(path).resolve().parent.parent)
    return Nvcc(path, release[1], home)


def _output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def cuda_mode() -> str:
    mode = os.environ.get("DEVCHECK_CUDA") or "auto"
    if mode not in ("auto", "on", "off"):
        raise BuildError(f"DEVCHECK_CUDA is {mode!r}; the valid values are auto, on and off.")
    return mode


def gpu_architectures() -> list[str]:
    """The compute capabilities of this machine's GPUs; empty if there are none or all are hidden.

    Asks NVML, because asking CUDA would initialise it and so break a later fork.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    try:
        # By its name, CDLL would give a simulated run the simulated GPUs.
        nvml = ctypes.CDLL(None, handle=_ctypes.dlopen("libnvidia-ml.so.1"))
    except OSError:
        return []
    if nvml.nvmlInit_v2() != 0:
        return []
    count, major, minor, gpu = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = {
        (major.value, minor.value)
        for index in range(count.value)
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu)) == 0
        and nvml.nvmlDeviceGetCudaComputeCapability(gpu, ctypes.byref(major), ctypes.byref(minor))
        == 0
    }
    nvml.nvmlShutdown()
    return [f"{major}.{minor}" for major, minor in sorted(found)]


def choose_architectures(gpus: list[str]) -> str:
    """A value for TORCH_CUDA_ARCH_LIST: the user's, else that of `gpus`, else the default."""
    chosen = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    if chosen.strip() not in ("", "native"):
        return ";".join(sorted(chosen.replace(";", " ").split()))
    return ";".join(gpus) + "+PTX" if gpus else DEFAULT_ARCHITECTURES


def job_limit() -> str:
    """MAX_JOBS, or a cap that a small container survives: each job takes up to 2 GB."""
    return os.environ.get("MAX_JOBS") or str(min(platform.usable_cores(), 4))
