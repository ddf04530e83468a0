import pytest
from support import devcheck_run

from _devcheck.findings.record import Finding, Place
from _devcheck.session import settings
from _devcheck.session.session import Session
from _devcheck.session.suppression import is_suppressed


def judge(folder, source, line=1, file="s.py", **given):
    """Whether a mismatch on that line is hidden, and the complaints."""
    (folder / "s.py").write_text(source)
    session, complaints = Session(settings.load(given, folder=folder), str(folder)), []
    finding = Finding.of("device-mismatch", "", location=Place(file, line))
    return is_suppressed(finding, session, complaints.append), complaints


@pytest.mark.parametrize(
    "comment",
    [
        "# devcheck: ignore",
        "#devcheck:ignore [host-sync,device-mismatch] for now",
        "# noqa  # devcheck: ignore  # on purpose",
        "# devcheck: ignore because it is slow anyway",
        "# devcheck: ignore - the table stays on the host",
    ],
)
def test_a_comment_hides_its_statement_alone(tmp_path, comment):
    source = f"a()  {comment}\nb()\n"
    assert [judge(tmp_path, source, line) for line in (1, 2)] == [(True, []), (False, [])]


@pytest.mark.parametrize(
    "mistake",
    [
        "ignore(host-sync)",
        "ignore host-sync",
        "ignore: host_sync",
        "ignore=host-sync",
        "ignore (syncs)",
        "ignore sync",
        "ignore: sync only",
        "ignore no-cuda-kernel for now",
        "ignore[host-sync",
        "ignore[]",
        "ignore[*]",
        "ignore-next-line",
        "ignroe",
    ],
)
def test_a_mistyped_comment_warns_and_hides_nothing(tmp_path, mistake):
    is_hidden, (complaint,) = judge(tmp_path, f"a()  # devcheck: {mistake}\n")
    assert not is_hidden and complaint.startswith("s.py:1: ")


@pytest.mark.parametrize(
    ("line", "warnings"), [("# a()  # devcheck: ignore", 0), ("# devcheck: ignore", 1)]
)
def test_a_comment_on_a_line_of_its_own_covers_nothing(tmp_path, line, warnings):
    is_hidden, complaints = judge(tmp_path, f"{line}\n\nb()\n", 3)
    assert (is_hidden, len(complaints)) == (False, warnings)


@pytest.mark.parametrize(
    ("pattern", "is_hidden"),
    [
        ("*/s.py", True),
        ("run [a]/s*.py", True),
        ("./run [a]/", True),
        ("r[tu]n*", True),
        ("run", False),
    ],
)
def test_paths_with_glob_characters(tmp_path, monkeypatch, pattern, is_hidden):
    (folder := tmp_path / "proj [v2]*").mkdir()
    monkeypatch.chdir(folder)
    assert (
        judge(folder, "", file="run [a]/s.py", ignore=[f"device-mismatch:{pattern}"])[0]
        == is_hidden
    )


def test_suppression_with_a_bom_crlf_and_a_non_ascii_path(tmp_path):
    folder = tmp_path / "données"
    folder.mkdir()
    source = """import torch
x, y = torch.ones(2, device="cuda"), torch.ones(2)
x + y  # devcheck: ignore[host-sync, device-mismatch]
torch.add(
    x,
    y,  # devcheck: ignore
)
x - y, "# devcheck: ignore"
x * y  # devcheck: ignore[device-missmatch]
x.sum().item()
"""
    settings = (
        '[tool.devcheck]\nkeep-going = true\nsyncs = true\nignore = ["host-sync:données/*"]\n'
    )
    for path, content in [(folder / "é.py", source), (tmp_path / "pyproject.toml", settings)]:
        path.write_text(content, encoding="utf-8-sig", newline="\r\n")
    done = devcheck_run("é.py", cwd=folder)
    assert [each["location"] for each in done.findings] == [
        {"file": "é.py", "line": n} for n in (8, 9)
    ]
    assert "é.py:9: unknown kind 'device-missmatch' (did you mean device-mismatch?)" in done.stderr
