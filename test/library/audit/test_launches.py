"""Real CUDA kernels' host code under the stand-in runtime. These need a CUDA wheel."""

import importlib.util
import os
import re
import sys

import pytest
import torch
from support import ROOT, python, succeeded

import torch_devcheck as dc
from _devcheck.builder import loader, toolchain
from _devcheck.builder.library import OPS, BuildError

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA wheel")


def test_the_example_has_one_correct_op_and_one_for_each_fault():
    try:
        home = toolchain.find_nvcc().home
    except BuildError as error:
        pytest.skip(str(error))
    env = {"CUDA_HOME": home, "PATH": f"{os.environ['PATH']}:{os.path.dirname(sys.executable)}"}
    tables = succeeded(python(ROOT / "examples/launches/audit.py", env=env)).strip().split("\n\n")
    failures = [re.findall(r"^! +(\S+) +\S+ +(\S+) +(.*)", table, re.M) for table in tables]
    assert failures == [
        [],
        [("(all)", "wrong-launch-device", "a kernel for cuda:1 is launched on cuda:0")],
        [
            (
                "(all)",
                "wrong-stream",
                "a kernel is launched on the default stream, not on the current one",
            )
        ],
        [("(empty)", "bad-launch", "the grid (0, 1, 1) is empty")],
        [("(all)", "bad-launch", "the grid (1, 93750, 1) exceeds (2^31-1, 65535, 65535)")],
        [
            (
                "(all)",
                "bad-launch",
                "the block (2048, 1, 1) is not of 1 to 1024 threads, at most 64 deep",
            )
        ],
        [("(all)", "bad-launch", "it asks for 65536 bytes of shared memory, and may have 49152")],
    ]
    assert [table.count("\nhint: ") for table in tables] == [0] + [1] * 6
    assert all("no kernel ran" in table for table in tables)


def test_our_own_kernel():
    if not loader.load(OPS).architectures:
        pytest.skip("the CUDA kernels are not built")
    result = dc.audit(
        torch.ops.devcheck.compare, (torch.ones(3), torch.ones(3), 0.0, 0.0), simulate=True
    )
    assert result.ok and "no kernel ran" in result.note, result


@pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="needs torchvision")
def test_roi_align_forward_and_backward():
    import torchvision  # noqa: F401

    image, boxes = torch.ones(1, 1, 8, 8, requires_grad=True), torch.tensor([[0.0, 0, 0, 4, 4]] * 2)
    result = dc.audit(
        torch.ops.torchvision.roi_align, (image, boxes, 1.0, 2, 2, -1, False), simulate=True
    )
    assert result.ok and {"(empty)", "(backward)"} < {case.argument for case in result.cases}, (
        result
    )
