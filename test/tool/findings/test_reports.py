"""Keep-going, suppression, and the report formats."""

import dataclasses
import json
import os
import pty
import subprocess

import pytest
from support import (
    BANNER,
    DEVCHECK,
    ROOT,
    devcheck_run,
    environment,
    python,
    run,
    run_source,
    succeeded,
)

from _devcheck.findings import json_format, sarif, text
from _devcheck.findings.record import Culprit, Finding, Place, Related, Report

HOSTILE = "\x1b[31m\r\u202e[x](y){0}"
FINDING = Finding(
    "device-mismatch",
    "error",
    f"div got {HOSTILE}",
    "aten::div",
    3,
    Place("dé jà/train.py", 41, HOSTILE),
    "a hint",
    Culprit("other", "cpu", HOSTILE, "float32[2]", Place("/abs/lib.py", 34, "made()")),
    ranks=(0,),
    related=(Related(f"written {HOSTILE}", Place("other.py", 7, "write()")),),
)


def test_keep_going_reaches_the_values_of_the_corrected_program(tmp_path):
    source = """
        import sys, torch
        torch.manual_seed(0)
        home = sys.argv[1]
        first, table = torch.nn.Conv1d(1, 1, 1).to(home), torch.nn.Embedding(2, 3).to(home)
        second, recurrent = torch.nn.Linear(3, 3).cuda(), torch.nn.GRU(3, 3).to(home)
        modules = torch.nn.ModuleList([first, table, second, recurrent])
        optimizer = torch.optim.SGD(modules.parameters(), lr=0.1)
        seen, total = torch.zeros(3).to(home), torch.zeros(3).to(home)
        for _ in range(3):
            x = first(torch.ones(1, 3, device="cuda"))
            x = x + table(torch.ones(1, dtype=torch.long, device="cuda"))
            x = recurrent(second(x))[0]
            seen += x.detach()[0]
            total = total.detach().clone().add_(x[0])
            optimizer.zero_grad()
            total.square().sum().backward()
            optimizer.step()
        print(seen.tolist(), first.weight.item(), table.weight.tolist())
    """
    faulty = run_source(tmp_path, source.replace("sys.argv[1]", "'cpu'"), "--keep-going")
    fixed = run_source(tmp_path, source.replace("sys.argv[1]", "'cuda'"), "--keep-going")
    assert faulty.stdout == succeeded(fixed) and faulty.returncode == 1
    lines = [(each["location"]["line"], each["count"]) for each in faulty.findings]
    assert lines[:4] == [(10, 3), (11, 3), (12, 3), (13, 3)] and {
        line for line, _ in lines[4:]
    } == {14}
    assert "stopped_early" not in faulty.report


def test_an_error_that_cannot_be_repaired_stops_the_run(tmp_path):
    source = """
        import torch
        x = torch.ones(2, device="cuda")
        for _ in range(20_000):
            x + torch.ones(2)
        x.numpy()
    """
    done = run_source(tmp_path, source, "--keep-going", "--exit-zero")
    assert done.returncode == 1 and done.report["stopped_early"] and "stopped early" in done.stderr
    assert [(each["location"]["line"], each["count"]) for each in done.findings] == [
        (4, 20_000),
        (5, 1),
    ]


def test_syncs_are_listed_most_frequent_first_unless_allowed(tmp_path):
    source = """
        import torch, torch_devcheck
        x = torch.ones(2, device="cuda")
        x.cpu()
        for _ in range(3):
            x.nonzero()
            with torch_devcheck.allow_sync():
                x.tolist()
    """
    done = run_source(tmp_path, source, "--syncs")
    succeeded(done)
    listed = [(f["kind"], f["severity"], f["location"]["line"], f["count"]) for f in done.findings]
    assert listed == [("host-sync", "note", 5, 3), ("host-sync", "note", 3, 1)]


def test_user_code_can_be_widened_to_an_installed_library(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "masks.py").write_text("import torch\ndef make():\n    return torch.ones(2)\n")
    source = "import masks, torch\nmask = masks.make()\ntorch.ones(2, device='cuda') * mask\n"
    for options, born in [([], "program.py"), (["--user-code", "masks"], "site-packages/masks.py")]:
        done = run_source(tmp_path, source, *options, env={"PYTHONPATH": library})
        assert done.findings[0]["culprit"]["born"]["file"] == born


def test_control_characters_never_reach_the_terminal():
    rendered = text.render_report(Report((FINDING,)))
    assert not {"\x1b", "\r", "\u202e"} & set(rendered) and rendered.count(r"\x1b[31m\r\u202e") == 4


@pytest.mark.parametrize(("no_color", "coloured"), [(None, True), ("1", False)])
def test_colour_on_a_terminal(tmp_path, no_color, coloured):
    path = tmp_path / "report.json"
    path.write_text(json_format.dumps(Report((FINDING,))))
    reader, terminal = pty.openpty()
    env = environment(NO_COLOR=no_color, TERM="xterm")
    assert subprocess.run([DEVCHECK, "report", path], stdout=terminal, env=env).returncode == 1
    assert (b"\x1b" in os.read(reader, 10_000)) == coloured


def test_json_round_trips_and_tolerates_added_fields(tmp_path):
    path, report = tmp_path / "report.json", Report((FINDING,), stopped_early=True)
    data = json.loads(json_format.dumps(report))
    data["findings"][0]["added later"] = 1
    path.write_text(json.dumps(data), encoding="utf-8-sig")
    assert json_format.read(path) == report
    assert text.render_report(json_format.read(path)) == text.render_report(report)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"schema": 1, "findi', "Unterminated"),
        ('{"schema": 2, "findings": []}', "it has schema 2"),
        ('{"schema": 1, "findings": [{"severity": "error"}]}', "`kind` should be"),
        ("[]", "expected an object"),
        (None, "No such file"),
    ],
)
def test_a_bad_report_is_named(tmp_path, content, cause):
    path = tmp_path / "node1.json"
    if content:
        path.write_text(content)
    done = run(DEVCHECK, "report", path)
    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "node1.json" in done.stderr and cause in done.stderr


def test_sarif():
    log = json.loads(sarif.dumps(Report((FINDING,))))
    (result,) = log["runs"][0]["results"]
    assert log["version"] == "2.1.0" and (result["ruleId"], result["level"]) == (
        "device-mismatch",
        "error",
    )
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "d%C3%A9%20j%C3%A0/train.py", "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": 41},
    }
    related = result["relatedLocations"][0]["physicalLocation"]
    assert related["artifactLocation"] == {"uri": "file:///abs/lib.py"}
    assert r"\[x\](y){{0}}" in result["message"]["text"]


def test_a_failed_write_leaves_the_old_report(tmp_path):
    path = tmp_path / "report.json"
    path.write_text(old := json_format.dumps(Report()))
    done = run(
        "sh", "-c", f"ulimit -f 0; {DEVCHECK} report --json report.json report.json", cwd=tmp_path
    )
    assert done.returncode == 1 and "cannot write" in done.stdout
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("report.json", old)]


def test_the_readme_shows_the_examples_real_output():
    done = devcheck_run("--keep-going", "--exit-zero", "examples/train.py", cwd=ROOT)
    assert succeeded(done).endswith("finished training\n") and len(done.findings) == 3
    assert done.stderr.removeprefix(BANNER).strip() in (ROOT / "README.md").read_text()


def test_in_a_notebook_the_explanation_travels_with_the_exception():
    cells = [
        "import torch, torch_devcheck; torch_devcheck.simulate()",
        "x = torch.ones(2).cuda()",
        "x.numpy()",
    ]
    program = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in {cells}:
    result = shell.run_cell(cell, store_history=False)
print(result.error_in_exec.__notes__)
"""
    notes = succeeded(python("-c", program)).splitlines()[-1]
    assert "error[device-mismatch]" in notes and "x = torch.ones(2).cuda()" in notes


def test_sarif_has_a_location_for_each_result_and_fingerprints_that_survive_edits():
    def results(*findings):
        log = json.loads(sarif.dumps(Report(findings, program="main.py")))
        return log["runs"][0]["results"]

    def moved(lines):
        place = dataclasses.replace(FINDING.location, line=FINDING.location.line + lines)
        return dataclasses.replace(FINDING, location=place)

    before, after = results(FINDING, moved(5)), results(moved(15), moved(10))[::-1]
    prints = [[each["partialFingerprints"] for each in side] for side in (before, after)]
    assert prints[0] == prints[1] and prints[0][0] != prints[0][1]
    assert before[0]["relatedLocations"][-1]["physicalLocation"]["region"] == {"startLine": 7}
    homeless = dataclasses.replace(FINDING, location=None), Finding.of("unchecked", "nothing ran")
    places = [each["locations"][0]["physicalLocation"] for each in results(*homeless)]
    assert [each["artifactLocation"]["uri"] for each in places] == ["file:///abs/lib.py", "main.py"]


def test_sarif_repeats_no_related_location():
    related = (Related("written here", Place("a.py", 3)),) * 2
    finding = Finding.of("stream-race", "a race", related=related)
    [result] = json.loads(sarif.dumps(Report((finding,))))["runs"][0]["results"]
    assert len(result["relatedLocations"]) == 1
