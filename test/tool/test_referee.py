"""The referee and the sweep in tools/ still run. They need a CUDA wheel."""

import json
import sys

import pytest
import torch
from support import PROGRAMS, ROOT, python, succeeded

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA wheel")


def test_the_recorded_offsets_of_random_ops_are_the_referees():
    command = ["-m", "referee", sys.executable, PROGRAMS / "random_offsets.py"]
    recorded = ROOT / "test/tool/simulator/data/referee-offsets.json"
    assert succeeded(python(*command, env={"PYTHONPATH": ROOT / "tools"})) == recorded.read_text()


@pytest.fixture
def sweep(tmp_path):
    paths = {"PYTHONPATH": ROOT / "tools"}
    return lambda *words: succeeded(python("-m", "sweep", *words, env=paths, cwd=tmp_path))


def test_a_stretched_sweep_reaches_the_limits(tmp_path, sweep):
    for side in ("referee", "simulator"):
        sweep(side, side, "--stretch", "--jobs", 1, "--only", "op:*pad.reflect", "op:topk")
    verdicts = (tmp_path / "referee").read_text()
    assert "must fit into 32-bit index math" in verdicts and "too many dimensions" in verdicts
    assert "calls agree (100.00%)" in sweep("compare", "referee", "simulator")


def test_a_sweep_gives_pytorchs_verdicts_and_the_simulator_agrees(tmp_path, sweep):
    for side in ("referee", "simulator"):
        sweep(
            side,
            side,
            "--gpu",
            "T4",
            "--jobs",
            1,
            "--only",
            "op:mm",
            "aten:histc.*",
            "aten:scaled_mm",
        )
    records = [json.loads(line) for line in (tmp_path / "referee").read_text().splitlines()[1:]]
    by_call = {record["call"]: record for record in records}
    assert by_call["op:mm 0 int64"]["words"] == "\"addmm_cuda\" not implemented for 'Long'"
    assert by_call["op:mm 0 float16"]["results"][0]["dtype"] == "torch.float16"
    assert "compute capability" in by_call["aten:scaled_mm 0 float8_e4m3fn"]["words"]
    assert "calls agree (100.00%)" in sweep("compare", "referee", "simulator")
