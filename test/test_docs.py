"""The manual's examples run and print what it shows, and its links lead somewhere."""

import re
import shutil

import pytest
import write_reference
from support import DEVCHECK, ROOT, UNPROTECTED, python, run, succeeded, without_usage

import torch_devcheck

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REPORTS = {path.read_text() for path in (ROOT / "test/tool/findings/reports").iterdir()}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def pages_with(language, text=""):
    pages = [page for page in PAGES if any(text in each for each in blocks(page, language))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pages_with("python")
def test_python_examples(page, tmp_path):
    (tmp_path / "test_page.py").write_text(source := "\n".join(blocks(page, "python")))
    runner = ["-m", "pytest", "--devcheck"] if "def test_" in source else []
    assert "skipped" not in succeeded(python(*runner, "test_page.py", cwd=tmp_path))


@pages_with("sh", " examples/")
def test_commands_on_our_examples_print_what_the_page_shows(page, sh, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUBLAS_WORKSPACE_CACHE", "1")  # the pages' figures are of torch 2.14
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = re.findall(r"devcheck run .*examples/.*", "".join(blocks(page, "sh")))
    runs = [sh(command.replace("run", " ".join(["run", *UNPROTECTED]), 1)) for command in commands]
    assert runs and not any("Traceback" in done.stderr for done in runs)
    printed = without_usage(runs[0].stderr).splitlines()
    for shown in (each for each in blocks(page, "text") if " examples/" in each):
        assert [line for line in shown.splitlines() if line not in [*printed, "     ..."]] == []
    if len(runs) > 1:  # the baseline's
        assert [done.returncode for done in runs] == [0, 0] and "3 known" in runs[1].stderr


@pages_with("text", " example.py:")
def test_other_findings_are_those_of_the_kinds_examples(page):
    assert {each for each in blocks(page, "text") if " example.py:" in each} <= REPORTS


@pages_with("toml")
def test_settings_are_read(page, sh, tmp_path):
    (tmp_path / "pyproject.toml").write_text("".join(blocks(page, "toml")))
    assert "simulated on 4 devices" in sh("devcheck run -c pass").stderr


def test_the_audits_samples_are_ok(tmp_path):
    (tmp_path / "my_module.py").write_text("\n".join(blocks(ROOT / "docs/kernels.md", "python")))
    output = succeeded(run(DEVCHECK, "audit", "my_module:samples", cwd=tmp_path))
    assert output.endswith("2 of 2 samples ok\n")


def test_the_reference_is_whole():
    page = write_reference.PAGE.read_text()
    assert page == write_reference.up_to_date(page), "run tools/release/write_reference.py"
    page += (ROOT / "docs/guards.md").read_text()
    names = (name.rstrip("_") for name in torch_devcheck.__all__)
    assert [name for name in names if not re.search(rf"\b{name}\b", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]
