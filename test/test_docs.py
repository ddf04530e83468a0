"""The docs' examples run, and their links lead somewhere."""

import re

import pytest
from support import DEVCHECK, ROOT, python, run, succeeded

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path):
    (tmp_path / "test_page.py").write_text(source := examples(page))
    runner = ["-m", "pytest", "--devcheck"] if "def test_" in source else []
    assert "skipped" not in succeeded(python(*runner, "test_page.py", cwd=tmp_path))


def test_the_audits_samples_are_ok(tmp_path):
    (tmp_path / "my_module.py").write_text(examples(ROOT / "docs" / "audit.md"))
    output = succeeded(run(DEVCHECK, "audit", "my_module:samples", cwd=tmp_path))
    assert output.endswith("2 of 2 samples ok\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", prose):
        target = page.parent / path
        assert target.exists(), path
        if anchor:
            headings = target.read_text().replace(".", "")
            assert re.search(f"^#+ {anchor.replace('-', ' ')}$", headings, re.I | re.M), anchor
