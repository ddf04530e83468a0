"""A program that asks `nvidia-smi` about the machine hears of the simulated GPUs."""

import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
import torch
from support import devcheck_run

from _devcheck.support.gpus import CONTEXT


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
        (["nvlink", "-s"], 3, "nvlink -s is not simulated"),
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


def test_it_follows_the_settings():
    query = "nvidia-smi -i 2 --query-gpu=index,memory.free,fan.speed --format=csv"
    lines = devcheck_run("--gpu", "T4", "--devices", "3", *query.split()).stdout.splitlines()
    assert lines == ["index, memory.free [MiB], fan.speed [%]", "2, 15095 MiB, [N/A]"]


@pytest.mark.simulated
def test_every_view_shows_this_process_and_its_memory():
    held = torch.empty(3 << 20, dtype=torch.uint8, device="cuda:1")
    size = (torch.cuda.memory_reserved(held.device) + CONTEXT) >> 20
    query = "--query-compute-apps=pid,used_memory"
    assert f"{os.getpid()}, {size} MiB" in ask("-i", "1", query, "--format=csv").stdout
    table = ask().stdout
    assert re.search(rf"^\| +1 +N/A +N/A +{os.getpid()} +C .* {size}MiB \|$", table, re.M)
    assert {len(line) for line in table.splitlines()[1:] if line} == {91}
    log = ElementTree.fromstring(ask("-q", "-x").stdout)
    processes = log.findall("gpu")[1].iter("process_info")
    assert {it.findtext("pid"): it.findtext("used_memory") for it in processes}[
        str(os.getpid())
    ] == f"{size} MiB"
    assert re.search(r"FB Memory Usage\n +Total +: \d+ MiB", ask("-q", "-d", "Memory").stdout)
    assert ask("topo", "-m").stdout.splitlines()[1].startswith("GPU0\t X \tNV12\t")
