"""What the wheel says of itself, and what the profiler hears of memory."""

import importlib.metadata

import pytest
import torch

pytestmark = pytest.mark.simulated


def test_cudnns_version_and_the_architectures():
    assert "sm_90" in torch.cuda.get_arch_list()
    for package in importlib.metadata.distributions() if torch.version._devcheck_true_cuda else ():
        if package.name.startswith("nvidia-cudnn-cu"):
            major, minor, patch = map(int, package.version.split(".")[:3])
            assert torch.backends.cudnn.version() == major * 10000 + minor * 100 + patch


def test_the_profiler_counts_device_memory_as_the_referee_does():
    x = torch.ones(1000, device="cuda")
    with torch.profiler.profile(profile_memory=True) as profile:
        kept = [x.exp(), torch.ones(10).sin()]
    usage = {it.key: (it.cpu_memory_usage, it.device_memory_usage) for it in profile.key_averages()}
    assert (usage["aten::exp"], usage["aten::sin"], len(kept)) == ((0, 4096), (40, 0), 2)
