"""What becomes of an error in a test."""

import re

import pytest
from support import PYTEST, RUN

SUITE = """
    import subprocess, threading, unittest, pytest

    def in_thread(target):
        thread = threading.Thread(target=target); thread.start(); thread.join()
    def bug(): BUG
    def gap(*args): torch.cuda.current_blas_handle()
    def quiet_bug(): BUG
    @pytest.fixture(scope="module")
    def heat(): gap()

    def test_failed_thread(): in_thread(bug)
    def test_failed_behind_a_gap():
        try: bug()
        finally: gap()
    def test_failed_assertion_behind_a_gap():
        try: assert False
        finally: gap()
    def test_failed_fallback():
        try: gap()
        except RuntimeError: raise KeyError
    def test_failed_after_catching():
        try: torch.ones(1).cuda().numpy()
        except TypeError: pass
        assert False
    def test_skipped_first(heat): pass
    def test_skipped_second(heat): pass
    def test_skipped_thread(): in_thread(gap)
    def test_passed_by_catching():
        try: torch.zeros(1).cuda().numpy()
        except TypeError: pass
    def test_passed_expecting():
        with pytest.raises(RuntimeError): quiet_bug()
    def test_passed_expecting_a_child():
        with pytest.raises(subprocess.CalledProcessError):
            subprocess.run([sys.executable, "-c", "import s; s.quiet_bug()"], check=True)
    @pytest.mark.parametrize(argnames="n", argvalues=[1])
    def test_passed_fixture(n, devcheck_device): pass
    @pytest.mark.xfail(strict=True, raises=RuntimeError)
    def test_xfail_marked(): quiet_bug()
    def test_xfail_late(request):
        request.applymarker(pytest.mark.xfail(strict=True)); quiet_bug()
    class Case(unittest.TestCase):
        @unittest.expectedFailure
        def test_xfail_unittest(self): quiet_bug()
"""


@pytest.mark.parametrize("options", ["", "--devcheck-keep-going"])
def test_each_test_ends_as_its_name_says(sh, options):
    done = sh(f"{PYTEST} -vv {options} s.py", SUITE)
    outcomes = re.findall(r"^s.py::\S*test_([a-z]+)\S* ([A-Z]+)", done.stdout, re.M)
    assert len(outcomes) == 17 and [pair for pair in outcomes if pair[0].upper() != pair[1]] == []
    errors = [
        (f["location"]["line"], f.get("caught"))
        for f in done.findings
        if f["kind"] != "not-simulated"
    ]
    assert (done.returncode, errors) == (1, [(6, None), (23, True)])


def test_under_devcheck_run_the_outcomes_stay_and_the_findings_are_reported(sh):
    done = sh(f"{RUN} pytest -q -p no:cacheprovider s.py -k 'thread or xfail or expecting'", SUITE)
    assert done.returncode == 1 and "4 passed, 10 deselected, 3 xfailed" in done.stdout
    assert [(each["kind"], each["tests"]) for each in done.findings] == [
        ("device-mismatch", ["s.py::test_failed_thread"]),
        ("not-simulated", ["s.py::test_skipped_thread"]),
    ]


@pytest.mark.parametrize(
    "source",
    [
        "import atexit\ndef test(): atexit.register(lambda: BUG)",
        "import subprocess\ndef bug(): BUG\n"
        "def test(): subprocess.run([sys.executable, '-c', 'import s; s.bug()'])",
    ],
    ids=["exit handler", "child"],
)
def test_an_error_beside_a_passing_test_fails_the_run(sh, source):
    done = sh(f"{PYTEST} s.py", source)
    assert (done.returncode, done.kinds[0]) == (1, "device-mismatch") and "1 passed" in done.stdout


@pytest.mark.parametrize("number", [15, 9])
def test_a_killed_pytest_leaves_its_report_and_nothing_else(sh, tmp_path, number):
    source = f"def test_a(): BUG\ndef test_b(): os.kill(os.getpid(), {number})"
    done = sh(f"mkdir t; TMPDIR=$PWD/t {PYTEST} s.py; echo $? $(ls r.json)", source)
    assert done.kinds == ["device-mismatch"] and done.report["stopped_early"]
    # Only a signal that can be handled waits for the report.
    assert f"{128 + number}" + " r.json" * (number == 15) in done.stdout
    assert not list((tmp_path / "t").glob("devcheck-*"))


def test_an_option_without_the_flag_warns(sh, tmp_path):
    (tmp_path / "test_a.py").write_text("def test(): pass")
    done = sh("pytest -p no:cacheprovider --devcheck-keep-going")
    assert done.returncode == 0 and "--devcheck-keep-going: no effect without" in done.stdout


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="pytest 9 has subtests")
@pytest.mark.parametrize("options", ["", "--devcheck-keep-going"])
def test_a_subtests_finding_fails_no_other(options, sh):
    source = """
        def test(subtests):
            for i in range(5):
                with subtests.test(i=i):
                    if i in (0, 2): BUG
    """
    output = sh(f"{PYTEST} {options} s.py", source).stdout
    assert "3 subtests passed" in output and "SUBFAILED(i=2)" in output
