import os
import sys

import filelock
import pytest
import torch
from support import PROGRAMS

import torch_devcheck


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    """The path of test/programs/extension.cpp's library, which is also loaded."""
    from torch.utils import cpp_extension

    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "extension"
    folder.mkdir(exist_ok=True)
    with filelock.FileLock(folder / "flock"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # for ninja
        cpp_extension.load(
            "sample",
            [str(PROGRAMS / "extension.cpp")],
            extra_include_paths=torch_devcheck.include_paths(),
            build_directory=str(folder),
            is_python_module=False,
        )
    torch.ops.load_library(folder / "sample.so")
    return folder / "sample.so"
