"""Unchecked is not clean, and a run that may have lost findings fails."""

import re

import pytest
from support import PYTEST, RUN

CHOOSE = (
    "d = 'cuda' if torch.cuda.is_available() else 'cpu'; torch.ones(2, device=d) + torch.ones(2)"
)


def test_a_clean_run_says_how_much_it_checked(sh):
    source = """
        import multiprocessing
        def work(): torch.empty(1, device="cuda:1")
        (child := multiprocessing.get_context("fork").Process(target=work)).start()
        torch.empty(2, device="cuda").zero_()
    """
    done = sh(f"{RUN} s.py", source)
    last = "devcheck: no findings; checked 3 ops on 2 simulated GPUs in 2 processes"
    assert (done.returncode, done.stderr.splitlines()[1:]) == (0, [last])


@pytest.mark.parametrize(
    ("line", "source", "cause"),
    [
        (f"{RUN} s.py", "torch.cuda.set_device(1)", "no tensor was ever on a simulated GPU"),
        (f"{RUN} true", "", "no Python process imported torch"),
        (f"{RUN} s.py", f"os.environ['CUDA_VISIBLE_DEVICES'] = ''\n{CHOOSE}", "DEVICES='' hides"),
        (f"CUDA_VISIBLE_DEVICES=5 {PYTEST} s.py", f"def test(): {CHOOSE}", "DEVICES='5' hides"),
        (
            f"{RUN} env -i $(which python) s.py",
            CHOOSE,
            "`python s.py` (may have )?used torch outside .* lacks",
        ),
        (
            f"{RUN} env TORCH_DEVICE_BACKEND_AUTOLOAD=0 python -E s.py",
            CHOOSE,
            "ignores PYTHONPATH under -E",
        ),
        (
            f"{RUN} sh -c 'python s.py 2>&1 | sleep 3 &'",
            "import time; time.sleep(4)",
            "still running",
        ),
    ],
)
def test_the_warning_names_the_cause(sh, line, source, cause):
    done = sh(line, source)
    assert done.returncode == 0 and set(done.kinds) == {"unchecked"}
    assert re.search(cause, done.findings[0]["message"])


@pytest.mark.linux
def test_a_child_of_a_test_that_escapes(sh):
    source = """
        import subprocess
        def test():
            torch.ones(1).cuda()
            subprocess.run([sys.executable, "-c", "pass"], env={})
            subprocess.run([sys.executable, "-c", "import torch"], env={})
    """
    done = sh(f"{PYTEST} s.py", source)
    assert (done.returncode, done.kinds) == (0, ["unchecked"]) and "import torch" in done.stdout


@pytest.mark.linux
def test_a_child_that_has_yet_to_start_its_program_has_not_escaped(sh):
    source = """
        from _devcheck.session import escapes
        escapes.spool.append = lambda folder, event: print(event.message)
        lookout = escapes.Lookout(os.getpid(), "spool")
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reader, 1)
            os._exit(0)
        lookout.look()
        print(child in lookout.descendants)
        os.write(writer, b".")
    """
    assert sh("python s.py", source).stdout == "True\n"


def test_a_python_without_the_package(sh, tmp_path):
    (tmp_path / "torch.py").write_text("")
    done = sh(f"python -m venv --without-pip bare && {RUN} bare/bin/python s.py", "")
    assert done.kinds == ["unchecked"] and "is not installed for it" in done.stderr


@pytest.mark.parametrize("start", ["env PYTHONPATH=src python", "python -I"])
def test_a_child_that_drops_our_pythonpath_is_checked_all_the_same(sh, start):
    assert sh(f"{RUN} {start} s.py", CHOOSE).kinds == ["device-mismatch"]


def test_a_removed_folder_keeps_what_it_had_and_fails_the_run(sh):
    source = "BUG\nimport shutil; shutil.rmtree(os.environ['TMPDIR'])\nBUG"
    done = sh(f"mkdir t; TMPDIR=$PWD/t {RUN} --keep-going --exit-zero s.py", source)
    assert (done.returncode, done.lines) == (1, [2]) and "was removed" in done.report["lost"][0]
    assert "s.py:4" in done.stderr and "may have been lost" in done.stderr


def test_a_full_disk_fails_the_run_and_not_the_program(sh):
    source = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\nBUG\nprint('done')"
    )
    done = sh(f"{RUN} --keep-going --exit-zero s.py", source)
    assert (done.returncode, done.stdout) == (1, "done\n") and "is the disk full?" in done.stderr
