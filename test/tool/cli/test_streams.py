"""Closed, full and redirected streams, and files that must not be overwritten."""

import json

import pytest
from support import PYTEST, RUN


@pytest.mark.parametrize(
    "redirect", ["2>&-", pytest.param("2>/dev/full", marks=pytest.mark.linux), "2> >(true)"]
)
def test_an_unusable_stderr_changes_nothing(sh, redirect):
    source = "BUG  # devcheck: ignore()\nprint('data')"
    done = sh(
        f"{RUN} --keep-going --exit-zero s.py {redirect}", source, env={"PYTHONUNBUFFERED": None}
    )
    assert (done.returncode, done.stdout, done.kinds) == (0, "data\n", ["device-mismatch"])


def test_an_ascii_locale(sh):
    source = "try: BUG  # déjà vu\nexcept RuntimeError as error: print(error); raise"
    done = sh(
        f"{RUN} s.py", source, env={"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONIOENCODING": "ascii"}
    )
    assert r"d\xe9j\xe0 vu" in done.stdout and "UnicodeEncodeError" not in done.stderr
    assert done.findings[0]["sources"]["s.py:2"].endswith("déjà vu")


@pytest.mark.parametrize(
    "line",
    [
        "echo earlier > log; devcheck run --json /dev/stdout echo output >> log",
        "(echo earlier; devcheck run --json /dev/fd/3 echo output 3>&1) > log",
    ],
)
def test_a_report_on_stdout_keeps_the_log(sh, tmp_path, line):
    sh(line)
    before, _, report = (tmp_path / "log").read_text().partition("output\n")
    assert before == "earlier\n" and json.loads(report)["schema"] == 1


def test_a_report_into_a_closed_pipe(sh, tmp_path):
    findings = [
        {"kind": "host-sync", "severity": "note", "message": f"{i} " * 40} for i in range(3000)
    ]
    (tmp_path / "big.json").write_text(json.dumps({"schema": 1, "findings": findings}))
    done = sh("devcheck report --sarif o.sarif big.json | head -1; exit $PIPESTATUS")
    assert (done.returncode, done.stderr) == (0, "") and (tmp_path / "o.sarif").exists()


@pytest.mark.parametrize(
    ("content", "is_replaced"),
    [
        (b"", True),
        (b'\xef\xbb\xbf{"schema": 1, "findings": []}', True),
        (b'{"version": "2.1.0", "runs": []}', True),
        (b'{"learning_rate": 0.1}', False),
        (b"PK\x03\x04{\xff", False),
        (b" " * 5000 + b"x = 1", False),
    ],
)
def test_only_an_empty_file_or_a_report_is_overwritten(sh, tmp_path, content, is_replaced):
    (tmp_path / "target").write_bytes(content)
    done = sh("devcheck run --sarif target echo ran")
    assert (done.returncode, done.stdout) == ((0, "ran\n") if is_replaced else (2, ""))
    assert ((tmp_path / "target").read_bytes() != content) == is_replaced


def test_nor_is_what_the_program_wrote_there(sh, tmp_path):
    done = sh("devcheck run --json out.json sh -c 'echo results > out.json'")
    assert done.returncode == 1 and (tmp_path / "out.json").read_text() == "results\n"


def test_nor_a_test_file(sh, tmp_path):
    done = sh(f"{PYTEST} --devcheck-sarif s.py", "def test(): pass")
    assert done.returncode == 4 and "def test" in (tmp_path / "s.py").read_text()
