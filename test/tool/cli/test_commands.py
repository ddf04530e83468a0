"""`devcheck run` takes a command as people type it."""

import os
import shutil

import pytest
from support import RUN


@pytest.mark.parametrize(
    "command",
    [
        "python s.py",
        "./launch.sh",
        "-- bash -c ./launch.sh",
        "MODE=fast unmarked",
        "./plain",
        "pytest -q -p no:cacheprovider --devcheck s.py",
        pytest.param("make", marks=pytest.mark.skipif(not shutil.which("make"), reason="no make")),
    ],
)
def test_any_command(sh, tmp_path, command):
    (tmp_path / "launch.sh").write_text("#!/bin/bash\nexport PYTHONPATH=.\npython s.py || true\n")
    (tmp_path / "launch.sh").chmod(0o755)
    (tmp_path / "unmarked").write_text('#!/usr/bin/env sh\n[ "$MODE" = fast ] && python s.py\n')
    (tmp_path / "plain").write_text("python s.py\n")
    (tmp_path / "plain").chmod(0o755)
    (tmp_path / "Makefile").write_text("train:\n\tpython s.py\n")
    done = sh(f"{RUN} {command}", "BUG")
    assert done.returncode != 0 and (done.kinds, done.lines) == (["device-mismatch"], [2])


def test_torchrun_by_name(sh):
    launch = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    source = "del os.memfd_create; " * hasattr(os, "memfd_create")  # as in conda's Python
    source += "torch.distributed.init_process_group()\ntorch.distributed.get_rank() and BUG"
    done = sh(f"{RUN} {launch} s.py", source)
    assert (done.returncode, done.lines, done.findings[0]["ranks"]) == (1, [3], [1])


def test_a_python_file_keeps_its_meaning_whatever_its_name(sh, tmp_path):
    (tmp_path / "make").write_text("#!/absent/python\nprint('the file')")
    assert sh(f"{RUN} make").stdout == "the file\n"


def test_a_command_gets_the_default_for_a_closed_pipe(sh):
    assert "Broken pipe" not in sh(f"{RUN} sh -c 'yes | head -1'").stderr


@pytest.mark.parametrize("option", ["--sarif", "--memory-html"])
def test_report_does_not_replace_its_input_with_another_form(sh, tmp_path, option):
    (tmp_path / "old.json").write_text(content := '{"schema": 1, "findings": []}')
    done = sh(f"devcheck report {option} old.json old.json")
    assert done.returncode == 2 and "would replace the report" in done.stderr
    assert (tmp_path / "old.json").read_text() == content
