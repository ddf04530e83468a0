"""Programs after public reports of races and of CUDA graph bugs, and correct ones like them."""

import re

import pytest
from support import PROGRAMS

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore")]
ALL = sorted((PROGRAMS / "timing").glob("*.py"))
BUGS = [path for path in ALL if not path.stem.startswith("correct")]


@pytest.mark.parametrize("program", ALL, ids=lambda path: path.stem)
def test_the_correct_program_is_silent(program, execute, capsys, survived):
    execute(program, "fixed")
    assert capsys.readouterr().out == "ok\n"


@pytest.mark.parametrize("program", BUGS, ids=lambda path: path.stem)
def test_the_bug_shows_on_its_lines(program, execute, survived, finding_of):
    text = program.read_text()
    if "shows: a wrong value" in text:
        with pytest.raises(AssertionError):
            execute(program)
        return
    if "raises: nothing" in text:
        execute(program)
        findings = survived()
    else:
        findings = [finding_of(RuntimeError, execute, program)]
    marked = {
        n for n, line in enumerate(text.splitlines(), 1) if re.search("# (FAILS|OTHER)", line)
    }
    shown = ({at.line for at in each.places if at.file.endswith(program.name)} for each in findings)
    assert any(marked <= lines for lines in shown)
