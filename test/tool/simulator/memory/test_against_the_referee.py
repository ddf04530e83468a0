"""The modelled allocator and the kernels' temporaries, against what PyTorch's own have done."""

import json
import sys
from pathlib import Path

import pytest
import torch
from support import PROGRAMS, ROOT, devcheck_run, python, succeeded

DATA = Path(__file__).parents[1] / "data"
RECORDS = {
    "allocator_sequences.py": "referee-allocator.jsonl",
    "kernel_memory.py": "referee-kernel-memory.jsonl",
}


def recorded(program):
    return (DATA / RECORDS[program]).read_text().splitlines()


def test_seeded_sequences_give_every_statistic_and_block():
    done = devcheck_run(PROGRAMS / "allocator_sequences.py")
    assert succeeded(done).splitlines() == recorded("allocator_sequences.py")
    assert done.findings == []  # although it runs out many times


def test_workspaces_and_temporaries():
    as_recorded = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}
    done = devcheck_run(PROGRAMS / "kernel_memory.py", env=as_recorded)
    ours = dict(map(json.loads, succeeded(done).splitlines()))
    theirs = dict(map(json.loads, recorded("kernel_memory.py")))
    assert ours == pytest.approx(theirs, rel=0.02, abs=2**12)


@pytest.mark.skipif(not torch.__version__.startswith("2.14.1+cu"), reason="recorded on that wheel")
@pytest.mark.parametrize("program", RECORDS)
def test_the_record_is_the_referees(program):
    done = python(
        "-m", "referee", sys.executable, PROGRAMS / program, env={"PYTHONPATH": ROOT / "tools"}
    )
    assert succeeded(done).splitlines() == recorded(program)
