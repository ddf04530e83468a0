"""Features in combination. Each faulty program has a corrected form that is silent."""

import collections
import importlib.util
import json
import re

import pytest
from support import PROGRAMS, PYTEST, forked, shell

HAS_TRITON = importlib.util.find_spec("triton") is not None

COMPILED = """
import sys, torch, triton, triton.language as tl

@triton.jit
def double(x, y):
    at = tl.arange(0, 8)
    tl.store(y + at, 2 * tl.load(x + at))

@torch.compile(fullgraph=True)
def quadruple(x, y):
    for each in (x, x * 2):
        double[(1,)](each, y)

def main(form):
    x, y = torch.ones(8, device="cuda"), torch.zeros(16, device="cuda")
    (side := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y[8 if form == "fixed" else 7 :].fill_(3)
    quadruple(x, y)
    torch.cuda.synchronize()
    assert y.tolist() == [4] * 8 + [3] * 8
"""

# The layer's weight is 16 GiB, so nothing but --shapes-only could train it here.
GRAPHED = """
import sys, torch

def main(form):
    layer = torch.nn.Linear(2**16, 2**16, device="cuda")
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    x, scale = torch.ones(64, 2**16, device="cuda"), torch.ones(64, 2**16, device="cuda")
    steps, side = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    one = torch.ones(1, device="cuda" if form == "fixed" else "cpu")
    layer(x).sum().backward()
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        (layer(x) * scale).sum().backward()
        optimizer.step()
        steps += one
    for _ in range(3):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.normal_()
        if form == "fixed":
            torch.cuda.current_stream().wait_stream(side)
            scale.fill_(2)
        else:
            scale = torch.full_like(scale, 2)
        graph.replay()
    assert steps.item() == 3 and layer.weight.grad.shape == (2**16, 2**16)
    assert torch.cuda.memory_allocated() > 32 * 2**30
"""

RANKS = """
import sys, torch, torch.distributed as dist

def main(form):
    dist.init_process_group("nccl")
    torch.cuda.set_device(rank := dist.get_rank())
    x = torch.ones(2, device="cuda")
    offset = torch.ones(2, device="cuda" if form == "fixed" else "cpu")
    x = x + offset
    work = dist.all_reduce(x, async_op=True)
    if form == "fixed" or rank == 0:
        work.wait()
    total = x.sum()
    if form == "worse" and rank == 1:
        total * torch.ones(2)
    assert total.item() == 8
    dist.destroy_process_group()
"""

SUITE = """
import pytest, subprocess

@pytest.mark.parametrize("form", ["faulty", "fixed"])
@pytest.mark.parametrize("program", ["compiled", "graphed"])
def test_alone(program, form):
    pytest.importorskip("triton" if program == "compiled" else "torch")
    __import__(program).main(form)

@pytest.mark.parametrize("form", ["worse", "fixed"])
def test_ranks(form):
    test = f"s.py::test_ranks[{form}]"
    start = f"from forked import *; print(run_job({test!r}, 2, run_program, 'ranks.py', {form!r}))"
    assert subprocess.check_output([sys.executable, "-c", start]) == b"[0, 0]\\n"
"""


def write(folder, name, source):
    path = folder / f"{name}.py"
    path.write_text(f"{source}\nif __name__ == '__main__':\n    main(sys.argv[1])\n")
    return path


def both_forms(path, *options):
    """The faulty form's findings."""
    done = forked({form: [0, path, form] for form in ("faulty", "fixed")}, *options)
    assert done.jobs["fixed"] == ([0], []), done.stderr
    statuses, findings = done.jobs["faulty"]
    assert (statuses, done.returncode) == ([0], 1), done.stderr
    return findings


def line_at(finding, place):
    return finding["sources"][f"{place['file']}:{place['line']}"]


def story(finding):
    """Its kind, its line, and the related lines."""
    places = [finding["location"], *finding["related"]]
    return finding["kind"], *(line_at(finding, place) for place in places)


@pytest.mark.skipif(not HAS_TRITON, reason="CPU wheels come without Triton")
def test_a_race_in_a_triton_kernel_inside_compiled_code(tmp_path):
    (race,) = both_forms(write(tmp_path, "compiled", COMPILED))
    assert story(race) == (
        "stream-race",
        "double[(1,)](each, y)",
        'y[8 if form == "fixed" else 7 :].fill_(3)',
        "quadruple(x, y)",
    )
    assert race["message"].startswith("double on the default stream writes memory that fill_")


def test_a_graph_under_shapes_only(tmp_path):
    findings = both_forms(write(tmp_path, "graphed", GRAPHED), "--shapes-only", "--keep-going")
    assert sorted(story(each)[:2] for each in findings) == [
        ("device-mismatch", "steps += one"),
        ("freed-graph-input", "graph.replay()"),
        ("stream-race", "graph.replay()"),
    ]


MISMATCH, RACE = ("device-mismatch", "x = x + offset"), ("stream-race", "total = x.sum()")
KNOWN = {MISMATCH: ([0, 1], True), RACE: ([1], True)}


def ranks_and_known(findings):
    return {story(each)[:2]: (each["ranks"], each.get("known", False)) for each in findings}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("first"), "ranks", RANKS)
    jobs = {form: [2, path.name, form] for form in ("faulty", "fixed")}
    return forked(jobs, "--keep-going", cwd=path.parent)


@pytest.fixture
def baseline(first_run, tmp_path):
    """That run's report, beside a program whose lines have all moved since."""
    write(tmp_path, "ranks", "\n" + RANKS)
    (tmp_path / "known.json").write_text(json.dumps(first_run.report))
    return "known.json"


def test_keep_going_and_a_baseline_with_several_ranks(first_run, baseline, tmp_path):
    assert first_run.jobs["fixed"] == ([0, 0], []), first_run.stderr
    assert (first_run.returncode, first_run.jobs["faulty"][0]) == (1, [0, 0])
    found = ranks_and_known(first_run.findings)
    assert found == {MISMATCH: ([0, 1], False), RACE: ([1], False)}

    jobs = {"faulty": [2, "ranks.py", "faulty"]}
    done = forked(jobs, "--keep-going", "--baseline", baseline, cwd=tmp_path)
    assert (done.returncode, ranks_and_known(done.findings)) == (0, KNOWN), done.stderr


def test_all_of_them_under_xdist(baseline, tmp_path):
    pytest.importorskip("xdist")
    write(tmp_path, "graphed", GRAPHED)
    write(tmp_path, "compiled", COMPILED)
    options = f"-n 2 -rA --devcheck-{{shapes-only,keep-going,baseline={baseline}}}"
    done = shell(tmp_path, f"{PYTEST} {options} s.py", SUITE, env={"PYTHONPATH": PROGRAMS})
    found = collections.defaultdict(list)
    for finding in done.findings:
        for test in finding["tests"]:
            found[test.removeprefix("s.py::test_")].append(finding)
    worse = found.pop("ranks[worse]")
    new = {("device-mismatch", "total * torch.ones(2)"): ([1], False)}
    assert ranks_and_known(worse) == KNOWN | new, done.stdout
    faulty = {"alone[graphed-faulty]": {"device-mismatch", "freed-graph-input", "stream-race"}}
    faulty |= {"alone[compiled-faulty]": {"stream-race"}} if HAS_TRITON else {}
    assert {test: {each["kind"] for each in found[test]} for test in found} == faulty
    assert set(re.findall(r"^FAILED s.py::test_(\S+)", done.stdout, re.M)) == set(faulty)
    assert done.returncode == 1 and f"{len(faulty) + 2} passed" in done.stdout
