import dataclasses
import json

import pytest
from support import PYTEST, ROOT, RUN

from _devcheck.findings import json_format
from _devcheck.findings.record import Finding, Place, Report
from _devcheck.session.baseline import Baseline

OTHER = "torch.ones(2, device='cuda') * torch.arange(2)"


def test_known_findings_pass_after_an_edit_and_a_new_one_fails(sh):
    sh(f"{RUN} --keep-going s.py; cp r.json known.json", f"BUG\n{OTHER}")
    line = f"{RUN} --keep-going --baseline known.json --sarif o.sarif s.py"
    done = sh(line, "pass\npass\nif True:\n    BUG")
    assert done.returncode == 0 and "no new findings; 1 known from the baseline" in done.stderr
    assert "not in this run:\n  [device-mismatch] s.py:3: mul got" in done.stderr
    assert sh("cp o.sarif r.txt; grep -c '\"suppressions\"' r.txt").stdout == "1\n"
    done = sh(line, "BUG\nBUG")
    assert done.returncode == 1 and "1 error; 1 known" in done.stderr
    assert [each.get("known") for each in done.findings] == [True, None]


@pytest.mark.parametrize("option", ["--json", "--sarif"])
def test_a_run_does_not_replace_its_own_baseline(sh, option):
    done = sh(f"{RUN} true; devcheck run --baseline r.json {option} r.json echo ran")
    assert (done.returncode, done.stdout, done.kinds) == (2, "", ["unchecked"])


def test_a_known_error_that_stops_the_program_says_what_that_leaves(sh):
    sh(f"{RUN} s.py; cp r.json known.json", f"BUG\n{OTHER}")
    done = sh(f"{RUN} --baseline known.json s.py")
    assert (done.returncode, done.kinds) == (1, ["device-mismatch", "unchecked"])
    assert "what comes after it did not run" in done.stderr and "--keep-going" in done.stderr


def test_as_a_setting_of_pytest(sh, tmp_path):
    line = f"{PYTEST} --devcheck-keep-going s.py"
    sh(f"{line}; cp r.json known.json", "def test_old(): BUG")
    (tmp_path / "pyproject.toml").write_text('[tool.devcheck]\nbaseline = "known.json"\n')
    assert sh(line, "x = 1\ndef test_old(): BUG").returncode == 0
    done = sh(f"{line} -n2", f"def test_new(): {OTHER}\ndef test_old(): BUG")
    assert done.returncode == 1 and "1 failed, 1 passed" in done.stdout


def test_a_report_of_the_first_release(sh, tmp_path):
    (tmp_path / "train.py").write_text("\n\n" + (ROOT / "examples/train.py").read_text())
    done = sh(f"{RUN} --keep-going --baseline {ROOT}/test/data/ad316a4/report.json train.py")
    assert done.returncode == 0 and [each["known"] for each in done.findings] == [True] * 3
    assert "gone" not in done.report


@pytest.mark.parametrize(
    ("change", "is_known"),
    [
        ({"location": Place("pkg/a.py", 9, "x  +  y  # TODO")}, True),
        ({"location": Place("a.py", 9, "x + y")}, True),  # run from within pkg
        ({"location": Place("other/a.py", 3, "x + y")}, False),
        ({"location": Place("pkg/a.py", 3, "x - y")}, False),
        ({"kind": "wrong-generator"}, False),
        ({"message": "another"}, False),
    ],
)
def test_what_counts_as_the_same(tmp_path, change, is_known):
    entry = Finding.of("device-mismatch", "text", location=Place("pkg/a.py", 3, "x + y"))
    (path := tmp_path / "known.json").write_text(json_format.dumps(Report((entry,))))
    report = Baseline(path).apply(Report((dataclasses.replace(entry, **change),)), False)
    assert (not report.errors, not report.gone) == (is_known, is_known)
    assert json_format.report_from_json(json.loads(json_format.dumps(report))) == report
