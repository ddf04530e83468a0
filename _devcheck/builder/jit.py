"""Compiling one library into the cache, safely beside other processes doing the same."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import filelock

from _devcheck.support.console import say

from . import cache, toolchain
from .library import BuildError, Library, extra_flags

# Runs in a child, which keeps the environment changes out of the user's process and proves that
# the binary loads before it enters the cache.
_COMPILE = """
import json, sys
sys.path[:], arguments = json.loads(sys.argv[1])
from torch.utils.cpp_extension import load
load(**arguments, is_python_module=False, verbose=True)
"""
_SECONDS_BETWEEN_NEWS = 10
_FINISHED = "[finished] "  # what ninja is told to write for each step


def build(library: Library, name: str, architectures: str, reasons: list[str]) -> Path:
    """Return the binary of cache entry `name`, building it unless a peer gets there first.

    Raises BuildError if a tool is missing or compilation fails.
    """
    environment = _environment(library, architectures)
    for reason in reasons:
        _say(reason)
    root = cache.writable_root()
    if root is None:
        tried = ", ".join(map(str, cache.roots())) or "no home folder"
        _say(
            f"no private, writable cache folder ({tried}), so this build is temporary. "
            "Set TORCH_EXTENSIONS_DIR to keep it."
        )
        root = cache.temporary_root()
    # An OS lock, which a killed holder releases. PyTorch's own lock file would stay for ever.
    lock = filelock.FileLock(root / f"{name}.flock")
    try:
        lock.acquire(timeout=2)
    except filelock.Timeout:
        _say(f"waiting for another process to finish building {library.name}")
        lock.acquire()
    try:
        return cache.find(name) or _compile(
            library, root / f"{name}.so", architectures, environment
        )
    finally:
        lock.release()


def _environment(library: Library, architectures: str) -> dict[str, str]:
    environment = dict(os.environ, CXX=toolchain.find_compiler(), MAX_JOBS=toolchain.job_limit())
    environment["NINJA_STATUS"] = _FINISHED
    environment["DEVCHECK_SESSION"] = ""  # or the child would start the simulator
    ninja_folder = os.path.dirname(toolchain.find_ninja())
    environment["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), ninja_folder])
    if library.uses_python:
        toolchain.find_python_headers()
    if architectures:
        environment.update(CUDA_HOME=toolchain.find_nvcc().home, TORCH_CUDA_ARCH_LIST=architectures)
    return environment


def _compile(
    library: Library, binary: Path, architectures: str, environment: dict[str, str]
) -> Path:
    import torch

    # A new folder each time: compilers orphaned by a killed build may still write to the old one.
    prefix = f"{binary.stem}.work-"
    for leftover in binary.parent.glob(f"{prefix}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    work = Path(tempfile.mkdtemp(prefix=prefix, dir=binary.parent))
    log = binary.with_suffix(".log")
    arguments = {
        "name": library.name,
        "sources": [str(path) for path in library.sources(with_cuda=bool(architectures))],
        "extra_include_paths": [str(path) for path in library.include_paths],
        "extra_cflags": library.cxx_flags,
        "extra_cuda_cflags": library.nvcc_flags,
        "extra_ldflags": extra_flags() + (["-ltorch_python"] if library.uses_python else []),
        "build_directory": str(work),
    }
    kernels = f" with CUDA kernels for {architectures}" if architectures else ""
    _say(f"building {library.name} for torch {torch.__version__}{kernels} (once, about a minute)")
    started = time.monotonic()
    try:
        with log.open("w") as output:
            request = json.dumps([[str(entry) for entry in sys.path], arguments])
            command = [sys.executable, "-P", "-c", _COMPILE, request]
            with subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
            ) as child:
                try:
                    _show_progress(child, log, len(arguments["sources"]))
                finally:
                    child.kill()
        if child.returncode != 0:
            raise BuildError(_describe_failure(log, with_cuda=bool(architectures)))
        built = work / f"{library.name}.so"
        built.chmod(0o755)
        built.replace(binary)  # atomic: an entry is whole or absent
    finally:
        shutil.rmtree(work, ignore_errors=True)
    _say(f"built {library.name} in {time.monotonic() - started:.0f} s")
    return binary


def _show_progress(child: subprocess.Popen[bytes], log: Path, files: int) -> None:
    """Until it ends. In whole lines, which also suit a CI log and a notebook."""
    started = time.monotonic()
    while True:
        try:
            child.wait(_SECONDS_BETWEEN_NEWS)
            return
        except subprocess.TimeoutExpired:
            done = min(files, log.read_bytes().count(_FINISHED.encode()))
            _say(f"  {done} of {files} files compiled, {time.monotonic() - started:.0f} s")


def _describe_failure(log: Path, with_cuda: bool) -> str:
    lines = log.read_text(errors="replace").splitlines() or ["the build was killed"]
    cause = next((line for line in lines if "error:" in line), lines[-1]).strip()
    advice = " DEVCHECK_CUDA=off builds without the CUDA kernels." if with_cuda else ""
    return f"compilation failed: {cause}\n    The full log is {log}.{advice}"


def _say(message: str) -> None:
    say(f"devcheck: {message}")
