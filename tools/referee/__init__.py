"""The referee: a CUDA wheel's own host code, over a runtime in which no kernel runs.

Values are garbage, but every check, dtype dispatch, stride and wait is PyTorch's own. It is no GPU.
"""

import ctypes
import hashlib
import itertools
import os
import resource
import subprocess
from pathlib import Path

import torch

from _devcheck.builder import cache
from _devcheck.builder.library import CSRC
from _devcheck.support import cuda_abi, gpus

from . import prototypes

_HERE = Path(__file__).parent
_runtime: ctypes.CDLL


def _build() -> Path:
    sources = [*sorted(_HERE.glob("*.cpp")), CSRC / "sim/platform_unit.cpp"]
    inputs = [*sources, *_HERE.glob("*.h"), CSRC / "sim/runtime/launch.h"]
    inputs += sorted(CSRC.glob("sim/platform/*"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:16]
    library = cache.roots()[0] / f"referee-{digest}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++20", "-O1", "-shared", "-fPIC", f"-I{CSRC}", "-o", str(partial)]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, *sources], check=True)
        partial.replace(library)
    return library


def start(gpu: str = gpus.DEFAULT, devices: int = 2) -> None:
    """From now on this process sees `devices` of that GPU. Call it before the first use of CUDA."""
    global _runtime
    if torch.version.cuda is None:
        raise SystemExit(f"the referee needs a CUDA wheel, and this is torch {torch.__version__}")
    profile, libraries = gpus.find(gpu), Path(torch.__path__[0], "lib")
    # Or it would come too late to be patched.
    ctypes.CDLL(str(libraries / "libtorch_cuda_linalg.so"))
    _runtime = ctypes.CDLL(str(_build()))
    for name, outputs in prototypes.read(libraries.parent.parent / "nvidia").items():
        fields = (ctypes.c_int64 * (3 * len(outputs)))(*itertools.chain(*outputs))
        _runtime.referee_declare(name.encode(), fields, ctypes.c_size_t(len(outputs)))
    for attribute, value in cuda_abi.device_attributes(profile).items():
        _runtime.referee_set_attribute(attribute, value)
    properties = cuda_abi.device_properties(profile)
    _runtime.referee_start(
        devices, ctypes.c_size_t(profile.total_memory), properties, ctypes.c_size_t(len(properties))
    )
    torch.cuda._device_count_nvml = lambda: devices


def cap_memory(gibibytes: float) -> None:
    """Allow this much more. A size that is garbage can ask for any amount."""
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = pages * resource.getpagesize() + int(gibibytes * 2**30)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def skip_large_copies() -> None:
    """Large copies within the device, and large fills, then touch no page."""
    _runtime.referee_skip_large_copies()


def garbage_reads() -> int:
    """How often the host has read what only a kernel would have written, or a library decided."""
    return int(_runtime.referee_garbage_reads())
