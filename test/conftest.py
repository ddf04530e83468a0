import functools
import os

import pytest
import torch
from hypothesis import settings
from support import shell

import torch_devcheck
from _devcheck.builder import cache
from _devcheck.support import platform

pytest_plugins = ["pytester"]
# pytester changes HOME, and its runs would each build the libraries again.
os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(cache.roots()[0].parent))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SIMULATED = torch_devcheck.is_simulating()
# Simulated runs do not execute the .cu kernels, and their test ids say so.
CUDA = pytest.param("cuda", id="simulated-cuda" if SIMULATED else "cuda", marks=pytest.mark.cuda)


def pytest_configure(config):
    # xdist's default deals the slow tests, which are neighbours, to one worker.
    if config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"


def pytest_collection_modifyitems(config, items):
    """The suite has two passes: `pytest --devcheck` runs what needs a device, `pytest` the rest."""

    def belongs(item):
        if item.get_closest_marker("simulated"):
            return SIMULATED
        return item.get_closest_marker("cuda") or not SIMULATED

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)


def pytest_runtest_setup(item):
    if platform.IS_PORTABLE and item.get_closest_marker("linux"):
        pytest.skip("needs Linux")
    marker = item.get_closest_marker("cuda")
    if marker is None:
        return
    if not torch.cuda.is_available():
        if os.environ.get("DEVCHECK_REQUIRE_CUDA") == "1":
            pytest.fail("DEVCHECK_REQUIRE_CUDA=1, but there is no CUDA device", pytrace=False)
        pytest.skip("needs CUDA")
    if torch.cuda.device_count() < marker.kwargs.get("devices", 1):
        pytest.skip("needs more CUDA devices")


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return torch.empty(0, device=request.param).device


@pytest.fixture(params=["meta", CUDA])
def other_device(request):
    """A device that is not the CPU."""
    return torch.empty(0, device=request.param).device


@pytest.fixture
def sh(tmp_path):
    return functools.partial(shell, tmp_path)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
