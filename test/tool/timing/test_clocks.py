"""--time-report: predicted time behaves as a GPU's does."""

import itertools
import json
import re
import textwrap

import pytest
from support import DEVCHECK, PROGRAMS, devcheck_run, run, succeeded

TIMED = ["--shapes-only", "--time-report"]


@pytest.fixture(scope="module")
def done():
    return devcheck_run(*TIMED, PROGRAMS / "timed_work.py")


def test_streams_transfers_and_graphs(done):
    ms = json.loads(succeeded(done))
    # At an A100's published rates: 312 TFLOPS, 2,039 GB/s, and PCIe 4.
    assert 3.52 < ms["product"] < 5 and 1.05 < ms["add"] < 2 and 5 < ms["upload"] < 6
    assert ms["product"] * 1.5 < ms["tf32 product"] < ms["float32 product"] / 5
    assert ms["unaligned product"] > 1.2 * ms["product"]
    assert ms["two products"] == pytest.approx(2 * ms["product"], rel=0.02)
    assert ms["upload and product"] == pytest.approx(ms["upload"], rel=0.02)
    assert ms["pageable upload"] > 2 * ms["upload"]
    assert ms["tiny ops"] == pytest.approx(3.5, rel=0.01) and ms["replay"] < 1.1
    assert 0.5 < ms["causal attention"] / ms["attention"] < 0.6


def test_notes_stand_on_the_marked_lines_alone(done):
    lines = enumerate((PROGRAMS / "timed_work.py").read_text().splitlines(), 1)
    marked = {(found[1], i) for i, line in lines if (found := re.search(r"  # (\S+)$", line))}
    found = {(each["kind"], each["location"]["line"]) for each in done.findings}
    # ms() itself waits in every pass of a loop.
    assert {(kind, line) for kind, line in found if line > 20} == marked


TRAINING = """
    import os, torch, torch.distributed as dist
    rank = int(os.environ["RANK"])
    torch.cuda.set_device(rank % 8)
    dist.init_process_group("nccl")
    layers = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, False) for _ in range(2)))
    layers.add_module("<b>head", torch.nn.Linear(4096, 16384, False))
    optimizer = torch.optim.SGD(layers.cuda().bfloat16().parameters(), 0.1)
    while True:
        x = torch.ones(8192 * (1 + rank), 4096, device="cuda", dtype=torch.bfloat16)
        y = layers(x)
        y.backward(y)
        dist.all_reduce(layers[0].weight.grad)
        optimizer.step()
"""


def test_a_step_its_split_its_trace_and_its_page(tmp_path):
    (tmp_path / "job.py").write_text(textwrap.dedent(TRAINING))
    files = ["--trace", "trace.json", "--memory-html", "page.html"]
    options = [
        *TIMED,
        "--writable",
        "/",
        "--steps",
        3,
        "--world-size",
        16,
        "--ranks",
        "0,1",
        *files,
    ]
    done = devcheck_run(*options, "job.py", cwd=tmp_path)
    succeeded(done)
    fast, slow = done.report["time"]
    flops = 2 * 8192 * 4096 * (5 * 4096 + 3 * 16384)
    assert (fast["flops"], slow["flops"]) == (flops, 2 * flops)
    assert fast["seconds"] == pytest.approx(slow["seconds"], rel=0.01)
    assert slow["share_of_peak"] == pytest.approx(2 * flops / 312e12 / slow["seconds"])
    # The faster rank waits for the slower in the collective.
    waited = fast["parts"]["communication"] - slow["parts"]["communication"]
    assert waited == pytest.approx(fast["parts"]["compute"], rel=0.1)
    [collective] = [it for it in fast["lines"] if it["location"]["line"] == 13]
    assert collective["seconds"] == pytest.approx(fast["parts"]["communication"])
    assert slow["modules"][0]["name"] == "Sequential.<b>head"
    assert slow["lines"][0]["location"]["line"] == 11 and slow["lines"][0]["calls"] == 8
    assert slow["gpus"]["H100"] < slow["seconds"] / 2 < slow["gpus"]["T4"]
    assert "times are predictions" in done.stderr

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = [each for each in events if each.get("cat") == "kernel"]
    assert sum(each["name"] == "nccl:all_reduce" for each in kernels) == 6
    assert all(each["dur"] > 0 and each["args"]["line"].startswith("job.py:") for each in kernels)
    for first, second in itertools.pairwise(kernels):  # or Perfetto would drop one
        if (first["pid"], first["tid"]) == (second["pid"], second["tid"]):
            assert first["ts"] + first["dur"] < second["ts"]
    page = (tmp_path / "page.html").read_text()
    assert "a step takes" in page and "&lt;b&gt;head" in page and "<b>" not in page

    again = devcheck_run(*options, "job.py", cwd=tmp_path)  # which replaces its own trace
    assert again.report["time"] == done.report["time"] and again.returncode == 0
    (tmp_path / "saved.json").write_text(json.dumps(done.report))
    shown = run(DEVCHECK, "report", "saved.json", cwd=tmp_path).stdout
    assert shown[shown.index("time cuda:0") :] in done.stderr


def test_a_trace_never_replaces_a_profilers(tmp_path):
    (theirs := tmp_path / "trace.json").write_text('{"schemaVersion": 1, "traceEvents": []}')
    done = run(DEVCHECK, "run", "--trace", theirs, "-c", "pass")
    assert done.returncode == 2 and theirs.read_text().endswith("[]}")


@pytest.mark.parametrize("fused", [False, True])
def test_a_loss_scalers_wait_has_a_hint_that_ends_it(tmp_path, fused):
    source = f"""
        import torch
        weight, scaler = torch.ones(8, device="cuda", requires_grad=True), torch.amp.GradScaler()
        optimizer = torch.optim.SGD([weight], fused={fused})
        for _ in range(8):
            scaler.scale(weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))
    done = devcheck_run("--time-report", "job.py", cwd=tmp_path)
    succeeded(done)
    assert ["fused=True" in each["hint"] for each in done.findings] == [True] * (not fused)
