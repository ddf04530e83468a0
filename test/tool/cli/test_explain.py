import json
import re

import pytest
from support import DEVCHECK, run, succeeded

from _devcheck.findings.kinds import KINDS


def test_without_a_kind_it_lists_them():
    rows = [line.split()[:2] for line in succeeded(run(DEVCHECK, "explain")).splitlines()]
    assert rows[: len(KINDS)] == [[name, kind.severity] for name, kind in KINDS.items()]


@pytest.mark.parametrize("typed", ["stream-race", "error[stream-race]", "Stream_Race"])
def test_a_kind_has_its_meaning_an_example_and_the_fix(typed):
    text = succeeded(run(DEVCHECK, "explain", typed))
    assert text.startswith(f"error[stream-race]: {KINDS['stream-race'].description}")
    assert any(line.startswith("+") and "wait_stream" in line for line in text.splitlines())


def test_a_mistyped_kind_gets_one_line():
    done = run(DEVCHECK, "explain", "stream-rase")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "did you mean stream-race?" in done.stderr


def test_sarif_has_the_same_help(sh, tmp_path):

    sh("devcheck run --sarif r.sarif s.py", "BUG")
    rules = json.loads((tmp_path / "r.sarif").read_text())["runs"][0]["tool"]["driver"]["rules"]
    (help_,) = (rule["help"] for rule in rules if rule["id"] == "device-mismatch")
    prose, diff, _ = re.split("```(?:diff\n)?", help_["markdown"])
    assert succeeded(run(DEVCHECK, "explain", "device-mismatch")).endswith(prose + diff)
    assert help_["text"].startswith(prose)
