"""Programs after public reports of races and of CUDA graph bugs, and correct ones like them."""

import re
import runpy
import sys

import pytest
from support import PROGRAMS

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore")]
ALL = sorted((PROGRAMS / "timing").glob("*.py"))
BUGS = [path for path in ALL if not path.stem.startswith("correct")]


def execute(monkeypatch, program, *arguments):
    monkeypatch.setattr(sys, "argv", [str(program), *arguments])
    runpy.run_path(str(program), run_name="__main__")


@pytest.mark.parametrize("program", ALL, ids=lambda path: path.stem)
def test_the_correct_program_is_silent(program, monkeypatch, capsys, survived):
    execute(monkeypatch, program, "fixed")
    assert capsys.readouterr().out == "ok\n"


@pytest.mark.parametrize("program", BUGS, ids=lambda path: path.stem)
def test_the_bug_shows_on_its_lines(program, monkeypatch, survived, finding_of):
    text = program.read_text()
    if "shows: a wrong value" in text:
        with pytest.raises(AssertionError):
            execute(monkeypatch, program)
        return
    if "raises: nothing" in text:
        execute(monkeypatch, program)
        findings = survived()
    else:
        findings = [finding_of(RuntimeError, execute, monkeypatch, program)]
    marked = {
        n for n, line in enumerate(text.splitlines(), 1) if re.search("# (FAILS|OTHER)", line)
    }
    assert any(marked <= {place.line for place in finding.places} for finding in findings)
