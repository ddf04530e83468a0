"""What was written against a release, or stored by one, still works."""

import json
import pickle
import shutil

import pytest
import torch
from support import ROOT

import torch_devcheck

STORED = ROOT / "test" / "data" / "ad316a4"
LATER = ROOT / "test" / "data" / "67704e8"


def test_names_schemas_and_pickles():
    assert set((STORED / "names.txt").read_text().split()) <= set(torch_devcheck.__all__)
    schemas = set(map(str, torch._C._jit_get_all_schemas()))
    assert set((STORED / "schemas.txt").read_text().splitlines()) <= schemas
    device, comparison, audit = pickle.loads((STORED / "objects.pickle").read_bytes())
    assert device == torch.device("cuda:1") and comparison.mismatches == 2 and audit.ok


@pytest.mark.parametrize("folder", [STORED, LATER], ids=lambda folder: folder.name)
def test_a_report_opens_whole(folder, sh):
    stored = json.loads((folder / "report.json").read_text())
    done = sh(f"devcheck report --json r.json --exit-zero {folder}/report.json")
    assert done.returncode == 0 and len(stored["findings"]) >= 3
    for before, after in zip(stored.pop("findings"), done.findings, strict=True):
        assert before.items() <= after.items()
    assert stored.items() <= done.report.items()


@pytest.mark.linux
def test_settings_and_a_baseline_of_a_dry_run(sh, tmp_path):
    names = {"settings.toml": "pyproject.toml", "report.json": "known.json", "job.txt": "job.py"}
    for stored, name in names.items():
        shutil.copy(LATER / stored, tmp_path / name)
    (tmp_path / "vendor").mkdir()
    done = sh("devcheck run job.py")
    assert done.returncode == 0 and done.report["memory"][0]["gpus"]["A100:40G"] == "fits"
    assert [each["kind"] for each in done.findings if each.get("known")] == [
        "device-mismatch",
        "made-up-value",
    ]
    assert (tmp_path / "r.html").exists() and not (tmp_path / "last.pt").exists()


def test_settings(sh, tmp_path):
    shutil.copy(STORED / "settings.toml", tmp_path / "pyproject.toml")
    (tmp_path / "vendor").mkdir()
    done = sh("devcheck run s.py", "print(torch.cuda.device_count(), (BUG).sum().item())")
    assert (done.returncode, done.stdout) == (0, "3 4.0\n")
    assert done.kinds == ["device-mismatch", "host-sync"] and (tmp_path / "r.sarif").exists()
