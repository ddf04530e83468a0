import pytest
from support import PROGRAMS, built_once

import torch_devcheck


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    """The path of test/programs/extension.cpp's library, which is also loaded."""
    source = (PROGRAMS / "extension.cpp").read_text()
    return built_once(tmp_path_factory, "sample", source, torch_devcheck.include_paths())
