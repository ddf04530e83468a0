"""The one description of each native library, shared by setup.py and the JIT build."""

import dataclasses
import hashlib
import os
import shlex
import sys
import sysconfig
from pathlib import Path

from _devcheck.support import platform
from _devcheck.support.folders import PACKAGE

# Wheels carry the sources inside the package; a checkout keeps them beside it.
CSRC = PACKAGE / "csrc" if (PACKAGE / "csrc").is_dir() else PACKAGE.parent / "csrc"

Stamp = dict[str, str]


class BuildError(ImportError):
    """A native library could not be built or loaded."""


@dataclasses.dataclass(frozen=True)
class Library:
    name: str
    namespace: str | None  # the torch.library namespace that loading it defines
    folders: tuple[str, ...]
    flags: tuple[str, ...]
    uses_python: bool = False
    root: Path = CSRC
    units: tuple[str, ...] = ()  # what to compile, if these include the other sources

    def files(self, *suffixes: str) -> list[Path]:
        # Not rglob, which takes several times as long, and this runs at every import.
        found = (
            os.path.join(parent, name)
            for folder in self.folders
            for parent, _, names in os.walk(self.root / folder)
            for name in names
            if name.endswith(suffixes)
        )
        return [Path(path) for path in sorted(found)]

    def sources(self, with_cuda: bool) -> list[Path]:
        if self.units:
            return [self.root / unit for unit in self.units]
        return self.files(".cpp", ".cu") if with_cuda else self.files(".cpp")

    @property
    def has_cuda_sources(self) -> bool:
        return bool(self.files(".cu"))

    @property
    def include_paths(self) -> list[Path]:
        return [self.root, self.root / "include"]

    @property
    def cxx_flags(self) -> list[str]:
        # NDEBUG as in PyTorch's wheels: its headers otherwise check and trace each call.
        common = ["-std=c++20", "-g0", "-DNDEBUG", "-fvisibility=hidden"]
        return [*common, *self.flags, *extra_flags()]

    @property
    def nvcc_flags(self) -> list[str]:
        return ["-std=c++20", "-O3", "--fmad=false"]

    def stamp(self) -> Stamp:
        """Everything that must be unchanged for a binary of this library to be safe to open."""
        import torch

        digest = hashlib.sha256(" ".join(self.cxx_flags + self.nvcc_flags).encode())
        for path in self.files(".cpp", ".cu", ".h"):
            digest.update(os.fsencode(str(path).removeprefix(str(self.root))) + path.read_bytes())
        stamp = {
            "torch": str(torch.__version__),
            "torch commit": torch.version.git_version,
            "torch CUDA": str(torch_cuda_version()),
            "C++11 ABI": str(torch.compiled_with_cxx11_abi()),
            "platform": f"{sys.platform} {os.uname().machine}",
            "sources": digest.hexdigest(),
        }
        if self.uses_python:
            stamp["Python"] = sysconfig.get_config_var("SOABI")
        return stamp


def torch_cuda_version() -> str | None:
    """What torch was built with, although the simulator makes a CPU wheel claim a version."""
    import torch

    return getattr(torch.version, "_devcheck_true_cuda", torch.version.cuda)


def extra_flags() -> list[str]:
    """The user's additions to the compile and link lines, such as sanitizers."""
    return shlex.split(os.environ.get("DEVCHECK_CXXFLAGS", ""))


OPS = Library(
    name="devcheck_ops",
    namespace="devcheck",
    folders=("include", "ops", "cpu", "cuda"),
    flags=("-O3", "-ffp-contract=off", "-fno-trapping-math"),
)
# Apart from the ops because it depends on PyTorch's internals: a release that breaks it must not
# break a model that only calls them.
SIM = Library(
    name="devcheck_sim",
    namespace=None,
    folders=("sim",),
    flags=("-O2", "-fopenmp-simd", "-DAT_PER_OPERATOR_HEADERS", *platform.CXX_FLAGS),
    uses_python=True,
    # The first two take about equally long, and so fill two cores.
    units=(
        "sim/core_unit.cpp",
        "sim/python_unit.cpp",
        "sim/platform_unit.cpp",
        "sim/origins/frames.cpp",
    ),
)
LIBRARIES = (OPS, SIM)
