"""Cross-compile both libraries for macOS on Apple silicon, and link them against torch's wheel.

    pip install ziglang && python tools/checks/macos.py [TORCH_VERSION]

Nothing is run. Only Python's own symbols may stay undefined, since the interpreter has them.
"""

import argparse
import concurrent.futures
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

os.environ["DEVCHECK_PORTABLE"] = "1"  # so that the libraries have the flags that a Mac gives them

from _devcheck.builder.library import LIBRARIES, Library

CLANG = [sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.14.0"]


def fetch_torch(version: str, folder: Path) -> Path:
    download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
    wanted = ["--platform", "macosx_14_0_arm64", f"torch=={version}"]
    subprocess.run([sys.executable, "-m", "pip", *map(str, download), *wanted], check=True)
    with zipfile.ZipFile(next(folder.glob("torch-*.whl"))) as wheel:
        parts = ("torch/include/", "torch/lib/")
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(parts)])
    return folder / "torch"


def compile_sources(library: Library, torch: Path, folder: Path) -> list[str]:
    # This machine's pyconfig.h serves: both systems have 64-bit longs and pointers.
    theirs = [torch / "include", torch / "include/torch/csrc/api/include"]
    theirs += [Path(sysconfig.get_config_h_filename()).parent, Path(sysconfig.get_path("include"))]
    flags = [*library.cxx_flags, f"-DTORCH_EXTENSION_NAME={library.name}", "-fPIC"]
    flags += [f"-I{path}" for path in library.include_paths]
    flags += [word for path in theirs for word in ("-isystem", str(path))]

    def compile_one(source: Path) -> str:
        made = str(folder / f"{library.name}-{source.stem}.o")
        subprocess.run([*CLANG, *flags, "-c", str(source), "-o", made], check=True)
        return made

    with concurrent.futures.ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return list(pool.map(compile_one, library.sources(with_cuda=False)))


def link(library: Library, objects: list[str], torch: Path, folder: Path) -> bool:
    names = ["c10", "torch_cpu", "torch", *["torch_python"] * library.uses_python]
    command = [*CLANG, "-shared", *objects, "-o", str(folder / f"{library.name}.so")]
    command += [f"-L{torch / 'lib'}", *(f"-l{name}" for name in names)]
    # A Mac's build lets any symbol stay undefined, so a strict link must tell which do.
    strict = subprocess.run(command, capture_output=True, text=True)
    undefined = set(re.findall(r"undefined symbol: (\S+)", strict.stderr))
    pythons = {name for name in undefined if library.uses_python and re.match("__?Py", name)}
    if strict.returncode and (undefined - pythons or not undefined):
        print(f"{library.name} does not link:", *sorted(undefined - pythons) or [strict.stderr])
        return False
    subprocess.run([*command, "-Wl,-undefined,dynamic_lookup"], check=True)
    print(f"{library.name} links; {len(pythons)} symbols are left to Python, and none to PyTorch")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="?", default="2.13.0")
    version = parser.parse_args().torch
    with tempfile.TemporaryDirectory() as name:
        torch = fetch_torch(version, folder := Path(name))
        linked = [link(it, compile_sources(it, torch, folder), torch, folder) for it in LIBRARIES]
    return int(not all(linked))


if __name__ == "__main__":
    sys.exit(main())
