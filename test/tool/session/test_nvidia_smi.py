"""A program that asks `nvidia-smi` about the machine hears of the simulated GPUs."""

import os
import subprocess

import pytest
import torch
from support import devcheck_run


def ask(*arguments, **options):
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, **options)


@pytest.mark.simulated
def test_it_agrees_with_pytorch():
    query = "--query-gpu=index,gpu_name,uuid,memory.total,compute_cap,count"
    rows = ask(query, "--format=csv,noheader,nounits").stdout.splitlines()
    listed = ask("-L").stdout.splitlines()
    assert len(rows) == torch.cuda.device_count()
    for index, (row, line) in enumerate(zip(rows, listed, strict=True)):
        it = torch.cuda.get_device_properties(index)
        size, capability = it.total_memory >> 20, f"{it.major}.{it.minor}"
        assert row == f"{index}, {it.name}, GPU-{it.uuid}, {size}, {capability}, {len(rows)}"
        assert line == f"GPU {index}: {it.name} (UUID: GPU-{it.uuid})"


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["topo", "-m"], 3, "topo -m is not simulated"),
        (["-L", "--id=0,70"], 6, "there is no GPU '70'"),
        (["--query-gpu=name"], 2, "needs --format=csv"),
    ],
)
def test_what_it_cannot_answer_fails(arguments, status, cause):
    done = ask(*arguments)
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr


@pytest.mark.simulated
def test_a_process_that_stays_out_gets_no_gpus():
    done = ask(env={**os.environ, "DEVCHECK_SESSION": ""})
    assert (done.returncode, done.stdout) == (9, "")


def test_it_follows_the_settings_and_the_report_says_that_the_gpus_look_idle():
    query = "nvidia-smi -i 2 --query-gpu=index,memory.free,temperature.gpu --format=csv"
    source = f"import os; os.system({query!r}); os.system('nvidia-smi')"
    done = devcheck_run("--gpu", "T4", "--devices", "3", "-c", source)
    lines = done.stdout.splitlines()
    assert lines[:2] == ["index, memory.free [MiB], temperature.gpu", "2, 15095 MiB, [N/A]"]
    assert len(lines) == 6 and lines[3].startswith("0, Tesla T4 (simulated")
    assert done.stderr.count("shows the simulated GPUs as idle") == 1
