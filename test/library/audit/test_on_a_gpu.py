"""An audit's route for a real GPU, where there is one; elsewhere the referee stands in for it."""

import os
import sys
import textwrap

import pytest
import torch
from support import ROOT, run, succeeded

import torch_devcheck

pytestmark = pytest.mark.skipif(
    not torch.version.cuda or torch_devcheck.is_simulating(), reason="needs a CUDA wheel"
)
SAMPLES = """
    import torch

    @torch.library.custom_op("mine::add", mutates_args=())
    def add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        assert x.device == y.device
        return x + y

    def samples():
        yield add, (torch.ones(2, device="cuda"), torch.ones(2))
"""


@pytest.fixture
def on_one_gpu(tmp_path):
    (tmp_path / "ops.py").write_text(textwrap.dedent(SAMPLES))
    referee = [] if torch.cuda.is_available() else [sys.executable, "-m", "referee", "--devices", 1]
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(ROOT), str(ROOT / "tools")]
    env = {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": "0"}
    return lambda *words: succeeded(run(*referee, sys.executable, *words, env=env, cwd=tmp_path))


def test_a_custom_op_of_the_samples_module_is_ok_on_one_device(on_one_gpu):
    table = on_one_gpu("-m", "torch_devcheck", "audit", "ops:samples")
    assert (
        table.startswith("mine.add.default on a real GPU: ok") and table.count("(simulated)") == 3
    )


def test_a_script_with_no_main_guard_runs_once_and_keeps_its_tensors(on_one_gpu, tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch, torch_devcheck as dc\n"
        "x = torch.ones(2)\n"
        "print('once', x.cuda().device, flush=True)\n"
        "result = dc.audit(torch.ops.devcheck.sin_, (x,))\n"
        "print(result.ok, result.simulated, x.is_shared())\n"
        "result = dc.audit(lambda x: x.clone(), (x,))\n"
        "print(result.ok, result.simulated, result.note.partition(':')[0])\n"
        "print(dc.audit(torch.ops.devcheck.sin_, (x,), simulate=True).simulated)\n"
    )
    assert on_one_gpu("script.py").splitlines() == [
        "once cuda:0",
        "True False False",
        "True True The GPU was not used",
        "True",
    ]
