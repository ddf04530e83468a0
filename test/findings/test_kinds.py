"""Each kind's faulty program, its silent twin, and its report word for word.

`unverified` needs an extension and is in test/audit; the plugin's kinds are in test/plugin.
"""

import re

import pytest
from expecttest import assert_expected_inline
from support import BANNER, PROGRAMS, ROOT, devcheck_run, succeeded, torchrun

from torch_devcheck._findings.record import KINDS

JOBS = {"duplicate_device", "stray_device", "cpu_in_collective", "rank_without_device"}


def execute(name, *arguments):
    options = torchrun(2) if name in JOBS else ["--syncs"] * (name == "host_sync")
    return devcheck_run(*options, f"{name}.py", *arguments, cwd=PROGRAMS / "kinds")


def report(name, status=1):
    done = execute(name)
    assert done.returncode == status, done.stderr
    text = done.stderr[
        re.search(r"\n\n(error|warning|note)\[(?!.*\nTraceback)", done.stderr, re.S).start() :
    ]
    # torchrun ends the other rank as soon as one fails, so one or both may get to report.
    return re.sub(r" \((2 times; )?ranks? [01, ]+\)", "", text).strip() if status else text.strip()


@pytest.mark.parametrize("name", sorted(path.stem for path in (PROGRAMS / "kinds").glob("*.py")))
def test_the_twin_is_silent(name):
    done = execute(name, "fixed")
    succeeded(done)
    assert done.report == {"schema": 1, "findings": []}
    assert done.stderr == BANNER or (name in JOBS and done.stderr.count("devcheck") == 1)


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_is_documented(kind):
    assert f"| `{kind}` | {KINDS[kind][0]} |" in (ROOT / "docs/findings.md").read_text()


def test_device_mismatch():
    assert_expected_inline(report("device_mismatch"), """""")


def test_wrong_generator():
    assert_expected_inline(report("wrong_generator"), """""")


def test_no_cuda_kernel():
    assert_expected_inline(report("no_cuda_kernel"), """""")


def test_unsupported_dtype():
    assert_expected_inline(report("unsupported_dtype"), """""")


def test_invalid_device():
    assert_expected_inline(report("invalid_device"), """""")


def test_moved_leaf():
    assert_expected_inline(report("moved_leaf"), """""")


def test_cuda_after_fork():
    assert_expected_inline(report("cuda_after_fork"), """""")


def test_host_access():
    assert_expected_inline(report("host_access"), """""")


def test_not_simulated():
    assert_expected_inline(report("not_simulated", status=3), """""")


def test_host_sync():
    assert_expected_inline(report("host_sync", status=0), """""")


def test_duplicate_device():
    assert_expected_inline(report("duplicate_device"), """""")


def test_stray_device():
    assert_expected_inline(report("stray_device", status=0), """""")


def test_cpu_in_collective():
    assert_expected_inline(report("cpu_in_collective"), """""")


def test_rank_without_device():
    assert_expected_inline(report("rank_without_device"), """""")
