"""Each kind's example: its report word for word, and the silence of its fix.

These are the programs that `devcheck explain` prints, and a few more from test/programs/kinds.
EXPECTTEST_ACCEPT=1 rewrites the texts in reports/.
"""

import importlib.util
import os
import re
from pathlib import Path

import pytest
from support import PROGRAMS, RUN, UNPROTECTED, forked, shell, succeeded, without_usage

from _devcheck.findings.explanation import EXAMPLES, Example
from _devcheck.findings.json_format import finding_from_json
from _devcheck.findings.kinds import KINDS
from _devcheck.findings.record import Report
from _devcheck.findings.text import render_report

FILES = [*EXAMPLES.glob("*.diff"), *(PROGRAMS / "kinds").glob("*.diff")]
ALL = {path.stem: Example.read(path) for path in sorted(FILES)}
PLAIN, JOB = "devcheck run example.py", "devcheck run torchrun --nproc-per-node 2 example.py"
# The others share one run. These get one each, since how it ends is particular to them.
ENDS = {"cuda-after-fork", "deadlock", "device-mismatch", "host-access", "stray-device"}
ENDS |= {"device-assert", "not-simulated", "unchecked"}
HAS_OPTIONS = {name for name, example in ALL.items() if example.command not in (PLAIN, JOB)}
# CUDA raises nothing for these, so their programs run to the end.
SURVIVED = {"freed-graph-input", "reused-memory", "stream-race", "transfer-race", "unverified"}
SURVIVED |= {name for name, kind in KINDS.items() if kind.severity == "warning"}
ENVIRONMENT = {"TRITON_DEFAULT_FP_FUSION": "1"}  # Triton 3.9 warns if it is unset
HAS_TRITON = importlib.util.find_spec("triton") is not None
MISSING = {name for name, each in ALL.items() if "import triton" in each.diff and not HAS_TRITON}


def program(name, is_fixed):
    lines = ALL[name].diff.splitlines()
    return "".join(line[1:] + "\n" for line in lines if line[:1] != "+-"[is_fixed])


def alone(folder, name, is_fixed):
    (folder / "example.py").write_text(program(name, is_fixed))
    command = ALL[name].command.replace("devcheck run", RUN)
    command = command.replace("torchrun", "torchrun --standalone --local-addr 127.0.0.1")
    command = command.replace("--devcheck", "--devcheck --devcheck-json=r.json")
    return shell(folder, command, env=ENVIRONMENT)


def together(folder, names, is_fixed):
    for name in names:
        (folder / f"{name}.py").write_text(program(name, is_fixed))
    jobs = {name: [2 * (ALL[name].command == JOB), f"{name}.py"] for name in sorted(names)}
    return forked(jobs, cwd=folder, env=ENVIRONMENT)


@pytest.fixture(scope="module")
def faulty_jobs(tmp_path_factory):
    names = ALL.keys() - ENDS - HAS_OPTIONS - MISSING
    return together(tmp_path_factory.mktemp("faulty"), names, is_fixed=False).jobs


def test_every_kind_has_an_example():
    assert {path.stem for path in EXAMPLES.iterdir()} == KINDS.keys()


@pytest.mark.parametrize("name", ALL)
def test_the_report(name, request, tmp_path):
    if name in MISSING:
        pytest.skip("needs Triton")
    if name == "not-saved" and UNPROTECTED:
        pytest.skip("needs Linux")
    if name in ENDS | HAS_OPTIONS:
        done = alone(tmp_path, name, is_fixed=False)
        status = 3 if name == "not-simulated" else int(KINDS[name].severity == "error")
        assert done.returncode == status, done.stderr
        findings = done.findings
    else:
        statuses, findings = request.getfixturevalue("faulty_jobs")[name]
        assert max(statuses) == (name not in SURVIVED)
    assert name not in KINDS or {each["kind"] for each in findings} == {name}
    text = render_report(Report(tuple(map(finding_from_json, findings)))).rpartition("\n\n")[0]
    if name in ENDS:
        assert text in done.stderr
    # A rank that fails ends the other, so one or both may get to report.
    text = re.sub(r" \((2 times; )?ranks? [01, ]+\)", "", text).replace(f"{name}.py", "example.py")
    expected = Path(__file__).with_name("reports") / f"{name}.txt"
    if os.environ.get("EXPECTTEST_ACCEPT"):
        expected.write_text(text + "\n")
    assert text + "\n" == expected.read_text()


def test_the_fixes_are_silent(tmp_path):
    done = together(tmp_path, ALL.keys() - HAS_OPTIONS - MISSING - {"cuda-after-fork"}, True)
    assert {status for statuses, _ in done.jobs.values() for status in statuses} == {0}
    succeeded(done)
    assert done.findings == [] and "stopped_early" not in done.report
    assert done.stderr.count("devcheck:") == 2 and "Warning" not in done.stderr, done.stderr


@pytest.mark.parametrize("name", sorted({"cuda-after-fork", *HAS_OPTIONS}))
def test_the_fix_is_silent_in_a_run_of_its_own(name, tmp_path):
    done = alone(tmp_path, name, is_fixed=True)
    succeeded(done)
    assert done.findings == []
    assert "devcheck: no findings\n" in without_usage(done.stdout + done.stderr)


def test_a_spoilt_capture_is_explained_once(tmp_path):
    done = alone(tmp_path, "capture-error", is_fixed=False)
    assert "previous error during capture" in done.stderr and "_devcheck" not in done.stderr
    assert done.returncode == done.stderr.count("error[capture-error]") == 1


def test_a_reset_by_index_does_not_initialise_cuda(sh):
    done = sh("devcheck run --json r.json s.py", "torch.cuda.reset_peak_memory_stats(0)")
    assert "RuntimeError: Invalid device argument" in done.stderr
    assert done.findings[0]["hint"] == "call torch.cuda.init() first"
    succeeded(sh("devcheck run s.py", "torch.cuda.reset_peak_memory_stats()"))


def test_cublas_cannot_start_in_a_capture_on_either_of_autograds_threads(sh):
    program = """
    x = torch.ones(2, 2, device='cuda', requires_grad=True)
    for capture in range(3):
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                try:
                    torch.autograd.grad((x @ x).sum(), x)
                except RuntimeError as error:
                    print(capture, str(error).split()[2])
        except RuntimeError:
            torch.cuda.set_stream(torch.cuda.default_stream())
        torch.autograd.grad((x @ x).sum(), x) if capture else x @ x
    """
    assert succeeded(sh("devcheck run s.py", program)).split() == [
        word for capture in "01" for word in (capture, "CUBLAS_STATUS_NOT_INITIALIZED")
    ]
