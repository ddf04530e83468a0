"""Builds the native libraries ahead of time if torch can be imported, else ships sources only."""

import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

from setuptools import find_packages, setup

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))


from _devcheck.builder import library, toolchain  # noqa: E402


def say(message: str) -> None:
    print(f"torch-devcheck: {message}", file=sys.stderr)


def choose_cuda() -> str:
    """Prepare the environment for nvcc and return the architectures, or "" for no CUDA kernels."""
    mode = toolchain.cuda_mode()
    if mode == "off":
        return ""
    try:
        nvcc = toolchain.find_nvcc()
    except library.BuildError as error:
        if mode == "on":
            raise library.BuildError(f"DEVCHECK_CUDA=on, but {error}") from None
        say(f"building without CUDA kernels: {error}")
        return ""
    architectures = toolchain.choose_architectures(toolchain.gpu_architectures())
    os.environ.update(CUDA_HOME=nvcc.home, TORCH_CUDA_ARCH_LIST=architectures)
    return architectures


def native_build() -> dict[str, Any]:
    if importlib.util.find_spec("torch") is None:
        if toolchain.cuda_mode() == "on":
            raise library.BuildError(
                "DEVCHECK_CUDA=on, but this build cannot import torch. Pass --no-build-isolation."
            )
        say("torch is not importable here, so the native code will be built on first use.")
        return {}
    architectures = choose_cuda()
    os.environ["MAX_JOBS"] = toolchain.job_limit()
    from torch.utils import cpp_extension  # reads CUDA_HOME on import

    def relative(paths: list[Path]) -> list[str]:
        return [str(path.relative_to(ROOT)) for path in paths]

    def extension(native: library.Library) -> Any:
        with_cuda = bool(architectures) and native.has_cuda_sources
        made = (cpp_extension.CUDAExtension if with_cuda else cpp_extension.CppExtension)(
            f"_devcheck.builder.{native.name}",
            sources=relative(native.sources(with_cuda)),
            depends=relative(native.files(".h", ".cpp")),
            include_dirs=[str(path) for path in native.include_paths],
            extra_compile_args={"cxx": native.cxx_flags, "nvcc": native.nvcc_flags},
            extra_link_args=library.extra_flags(),
        )
        if not native.uses_python:
            made.libraries = [name for name in made.libraries if name != "torch_python"]
        made.record = {"stamp": native.stamp(), "architectures": architectures if with_cuda else ""}
        return made

    class BuildAndStamp(cpp_extension.BuildExtension):
        def run(self) -> None:
            toolchain.find_compiler()
            ninja_folder = os.path.dirname(toolchain.find_ninja())
            os.environ["PATH"] += os.pathsep + ninja_folder
            super().run()
            for made in self.extensions:
                binary = Path(self.get_ext_fullpath(made.name))
                binary.with_suffix(".stamp.json").write_text(json.dumps(made.record, indent=2))

        def build_extension(self, made: Any) -> None:
            # Objects left by a build for another torch look current to setuptools and ninja.
            shared, self.force = self.build_temp, True
            self.build_temp = os.path.join(shared, made.record["stamp"]["torch"], made.name)
            try:
                super().build_extension(made)
            finally:
                self.build_temp = shared

    return {
        "ext_modules": [extension(native) for native in library.LIBRARIES],
        "cmdclass": {"build_ext": BuildAndStamp.with_options(no_python_abi_suffix=True)},
    }


try:
    setup(
        packages=[
            *find_packages(include=["torch_devcheck*", "_devcheck*"]),
            "_devcheck.child_site",
            "_devcheck.csrc",
            "_devcheck.stand_ins",
        ],
        package_dir={"_devcheck.csrc": "csrc"},
        package_data={
            "_devcheck.csrc": ["**/*"],
            "_devcheck.stand_ins": ["**/*.py", "*/*.dist-info/*"],
            "": ["py.typed", "*.json", "*.tsv", "*.pyi", "examples/*.diff"],
        },
        exclude_package_data={"": ["*.stamp.json"]},
        include_package_data=False,
        **native_build(),
    )
except library.BuildError as error:
    sys.exit(f"torch-devcheck: {error}")
