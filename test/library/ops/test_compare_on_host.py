"""The source of compare's CUDA kernel, compiled for the host, against the CPU kernel."""

import re

import pytest
import torch
from library.ops.test_compare import COMPLEX, FLOAT8, FLOATS, INTEGERS, LAYOUTS, noisy_pair, numbers
from support import PROGRAMS, ROOT, built_once

import torch_devcheck as dc

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")
REWRITES = {
    r"#include <c10/cuda/\w+.h>\n": "",
    r'(#include "ops/compare.h")': r'\1\n#include "host_cuda.h"',
    r"__noinline__": "",
    r"(\w+(?:<\w+>)?)<<<(.*?)>>>": r"host_cuda::launch(\1, \2)",
    r"TORCH_LIBRARY_IMPL\(devcheck, CUDA, m\) \{\n  m.impl": "TORCH_LIBRARY(on_host, m) {\n  m.def",
}
# A GPU faults on a misaligned load, which x86 would forgive.
FLAGS = ["-ffp-contract=off", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]


@pytest.fixture(scope="module")
def assert_agrees(tmp_path_factory):
    source = (ROOT / "csrc/cuda/compare_cuda.cu").read_text()
    for pattern, replacement in REWRITES.items():
        source, count = re.subn(pattern, replacement, source)
        assert count, pattern
    includes = [ROOT / "csrc", ROOT / "csrc/include", PROGRAMS]
    built_once(tmp_path_factory, "on_host", source, includes, FLAGS)

    def check(actual, expected, rtol=0.02, atol=0.0, equal_nan=False):
        found = torch.ops.on_host.compare(actual, expected, rtol, atol, equal_nan)
        wanted = dc.compare(actual, expected, rtol, atol, equal_nan)
        assert numbers(found) == pytest.approx(numbers(wanted), rel=0, abs=0, nan_ok=True)
        return found[0].item()

    return check


@pytest.mark.parametrize("dtype", [*FLOATS, *COMPLEX, *INTEGERS, *FLOAT8, torch.bool], ids=str)
@pytest.mark.parametrize("offset", [0, 1])
def test_every_dtype_aligned_or_not(assert_agrees, dtype, offset):
    torch.manual_seed(0)
    actual, expected = torch.randint(3, (2, 70_016)).to(dtype)
    assert assert_agrees(actual[offset : 70_003 + offset], expected[:70_003]) > 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(assert_agrees, layout):
    actual, expected = LAYOUTS[layout](*noisy_pair((3, 20, 301), torch.complex64, "cpu"))
    assert_agrees(actual, expected)
    assert_agrees(actual.real, expected.real)


@pytest.mark.parametrize("size", [1, 255, 256, 257, 4096, 4097, 50_001])
@pytest.mark.parametrize("value", [1.0, torch.nan])
def test_one_mismatch_anywhere_and_ties(assert_agrees, size, value):
    for places in ([0], [size - 1], [size // 2, size - 1], slice(None)):
        actual, expected = torch.zeros(size), torch.zeros(size)
        actual[places] = value
        assert assert_agrees(actual, expected) == actual.count_nonzero()
