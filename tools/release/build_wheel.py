"""Build a wheel, for this Python and system, that carries both libraries for each given torch.

    python tools/release/build_wheel.py 2.13.0:cpu 2.13.0:cu130 2.14.1 .venv/bin/python

A torch is a version from the default index, a version with a backend as uv's --torch-backend
names it, or a Python that has one installed. Needs uv, build and wheel.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Runs with that torch, on the wheel's own sources.
_CARRY = """
import json, shutil
from _devcheck.builder import library, loader
for each in library.LIBRARIES:
    binary, stamp = loader.load(each), each.stamp()
    folder = loader.wheel_folder(stamp)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(binary.path, folder / f"{each.name}.so")
    record = {"stamp": stamp, "architectures": binary.architectures}
    (folder / f"{each.name}.stamp.json").write_text(json.dumps(record, indent=2))
"""


def run(*words: object, **variables: str) -> None:
    subprocess.run(list(map(str, words)), check=True, env={**os.environ, **variables})


def python_with(torch: str, environment: Path) -> Path:
    if os.path.isfile(torch):
        return Path(torch)
    version, _, backend = torch.partition(":")
    uv, python = (sys.executable, "-m", "uv", "--quiet"), environment / "bin/python"
    run(*uv, "venv", "--clear", "--python", sys.executable, environment)
    needs = [f"torch=={version}", "numpy", "ninja", "setuptools"]
    choice = [f"--torch-backend={backend}"] if backend else []
    run(*uv, "pip", "install", "--no-cache", "--python", python, *choice, *needs)
    return python


def system_tag() -> str:
    """Not manylinux, which would promise more. A binary that does not load is built anew."""
    if sys.platform == "darwin":  # as torch's own wheels
        os.environ["MACOSX_DEPLOYMENT_TARGET"] = "14.0"
        return f"macosx_14_0_{os.uname().machine}"
    return sysconfig.get_platform().replace("-", "_")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("torch", nargs="+")
    parser.add_argument("--output", type=Path, default=Path("dist"))
    options, system = parser.parse_args(), system_tag()
    python = "cp{}{}".format(*sys.version_info)
    wheel = sys.executable, "-m", "wheel"
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        # By way of an sdist, so that nothing which was built in the checkout gets in.
        run(sys.executable, "-m", "build", "--outdir", work / "pure", ROOT, DEVCHECK_CUDA="off")
        run(*wheel, "unpack", "--dest", work / "unpacked", *work.glob("pure/*.whl"))
        (tree,) = work.glob("unpacked/*")
        # A cached binary may be for a newer system. The loader adds a CUDA kernel where it can.
        variables = dict.fromkeys(["TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME"], str(work / "cache"))
        variables |= {"PYTHONPATH": str(tree), "DEVCHECK_CUDA": "off"}
        for torch in options.torch:
            run(python_with(torch, work / "environment"), "-PB", "-c", _CARRY, **variables)
        run(*wheel, "pack", "--dest-dir", work, tree)
        tags = ["--python-tag", python, "--abi-tag", python, "--platform-tag", system]
        run(*wheel, "tags", "--remove", *tags, *work.glob("*.whl"))
        options.output.mkdir(parents=True, exist_ok=True)
        print(shutil.copy(next(work.glob("*.whl")), options.output))


if __name__ == "__main__":
    main()
