"""What was written against the release ad316a4, or stored by it, still works."""

import json
import pickle
import shutil

import torch
from support import ROOT

import torch_devcheck

STORED = ROOT / "test" / "data" / "ad316a4"


def test_names_schemas_and_pickles():
    assert set((STORED / "names.txt").read_text().split()) <= set(torch_devcheck.__all__)
    schemas = set(map(str, torch._C._jit_get_all_schemas()))
    assert set((STORED / "schemas.txt").read_text().splitlines()) <= schemas
    device, comparison, audit = pickle.loads((STORED / "objects.pickle").read_bytes())
    assert device == torch.device("cuda:1") and comparison.mismatches == 2 and audit.ok


def test_a_report_opens_whole(sh):
    stored = json.loads((STORED / "report.json").read_text())["findings"]
    done = sh(f"devcheck report --json r.json --exit-zero {STORED}/report.json")
    assert done.returncode == 0 and len(stored) > 3
    for before, after in zip(stored, done.findings, strict=True):
        assert before.items() <= after.items()


def test_settings(sh, tmp_path):
    shutil.copy(STORED / "settings.toml", tmp_path / "pyproject.toml")
    (tmp_path / "vendor").mkdir()
    done = sh("devcheck run s.py", "print(torch.cuda.device_count(), (BUG).sum().item())")
    assert (done.returncode, done.stdout) == (0, "3 4.0\n")
    assert done.kinds == ["device-mismatch", "host-sync"] and (tmp_path / "r.sarif").exists()
