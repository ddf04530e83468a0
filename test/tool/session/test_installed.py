"""A package that was installed from the repository is the user's code."""

import json
import shutil

import pytest
from support import BUG, PYTEST

from _devcheck.session import installed

TESTS = "import pkg.model\n" + "".join(f"def test_{n}(): pkg.model.run()\n" for n in range(3))


def install(source, site, origin, **record):
    """What pip leaves behind, without the time that a build takes."""
    shutil.copytree(source, site / source.name)
    (info := site / f"{source.name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {source.name}\nVersion: 1.0\n")
    files = (path.relative_to(site) for path in (site / source.name).rglob("*.py"))
    (info / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    (info / "direct_url.json").write_text(json.dumps({"url": origin.as_uri(), **record}))


@pytest.fixture
def package(tmp_path):
    for folder in (".git", "src/pkg", ".venv/site-packages"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "src/pkg/__init__.py").touch()
    (tmp_path / "src/pkg/model.py").write_text(f"import torch\ndef run():\n    {BUG}\n")
    return tmp_path / "src/pkg"


@pytest.mark.parametrize(
    ("change", "places"),
    [
        ("", ["src/pkg/model.py:3"]),
        ("echo '# edited' >> src/pkg/model.py", [".venv/site-packages/pkg/model.py:3"]),
        (
            """printf '[tool.devcheck]\\nlibrary-code = ["src/pkg"]' > pyproject.toml""",
            ["s.py:3", "s.py:4", "s.py:5"],
        ),
    ],
)
def test_one_bug_in_it_is_one_finding(sh, tmp_path, package, change, places):
    install(package, site := tmp_path / ".venv/site-packages", tmp_path, dir_info={})
    done = sh(f"{change}\n{PYTEST} s.py", TESTS, env={"PYTHONPATH": site})
    assert ["{file}:{line}".format(**each["location"]) for each in done.findings] == places


@pytest.mark.parametrize(
    ("origin", "record", "keeps_source", "is_ours"),
    [
        ("dist/pkg-1.0-py3-none-any.whl", "archive_info", True, True),
        ("vendor/pkg-1.0-py3-none-any.whl", "archive_info", False, False),
        (".", "dir_info", False, True),
        ("submodule", "dir_info", True, False),
        ("../elsewhere", "dir_info", True, False),
    ],
)
def test_whose_it_is(tmp_path, package, monkeypatch, origin, record, keeps_source, is_ours):
    (tmp_path / "submodule/.git").mkdir(parents=True)
    site = tmp_path / ".venv/site-packages"
    install(package, site, (tmp_path / origin).resolve(), **{record: {}})
    if not keeps_source:
        shutil.rmtree(package)
    monkeypatch.setattr("sys.path", [str(site)])
    found = installed.copies(str(tmp_path / "src"))
    assert found == (installed.Copy(site / "pkg", package if keeps_source else None),) * is_ours


def test_other_peoples_packages_stay_theirs(tmp_path, package, monkeypatch):
    site = tmp_path / ".venv/site-packages"
    shutil.copytree(package, tmp_path / "theirs")
    install(tmp_path / "theirs", site, tmp_path / "vendor/theirs.whl", archive_info={})
    (tmp_path / "theirs").rename(package / "theirs")  # a subpackage that only has its name
    install(package, site, tmp_path)
    (site / "pkg-1.0.dist-info/direct_url.json").write_text("{")
    monkeypatch.setattr("sys.path", [str(site)])
    assert installed.copies(str(tmp_path)) == ()
    (tmp_path / ".git").rmdir()
    install(package / "theirs", site / "more", tmp_path, dir_info={})
    monkeypatch.setattr("sys.path", [str(site / "more")])
    assert installed.copies("/") == () and len(installed.copies(str(package))) == 1
