"""A finding in a notebook names its cell."""

import json
import sys
import types

import pytest
from support import RUN

from _devcheck.blame import notebooks
from _devcheck.findings.fingerprint import fingerprints
from _devcheck.findings.record import Finding, Place


def write_notebook(path, *sources):
    common = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**common, "id": f"c{at}", "source": text} for at, text in enumerate(sources)]
    path.write_text(
        json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells})
    )


def test_a_cell_is_found_by_its_text(tmp_path, monkeypatch):
    compiler = types.SimpleNamespace(get_file_name=lambda text: f"/ipykernel_1/{len(text)}.py")
    monkeypatch.setitem(sys.modules, "ipykernel.compiler", compiler)
    (tmp_path / "a.ipynb").write_text("not JSON")
    write_notebook(tmp_path / "b.ipynb", "x", ["y = 1\n", "z = 2"])
    assert notebooks.is_cell("/ipykernel_1/11.py") and not notebooks.is_cell("/src/11.py")
    names = [notebooks.name_of_cell(f"/ipykernel_1/{it}.py", str(tmp_path)) for it in (11, 99)]
    assert names == [f"{tmp_path}/b.ipynb:cell 2", "<notebook cell>"]


def test_a_finding_is_known_again_after_its_cell_has_moved():
    places = [Place(f"b.ipynb:cell {number}", 1, "a + b") for number in (2, 5)]
    before, after = ([Finding.of("device-mismatch", "", location=it)] for it in places)
    assert fingerprints(before) == fingerprints(after)


def test_under_jupyter(sh, tmp_path):
    pytest.importorskip("nbclient"), pytest.importorskip("ipykernel")
    write_notebook(
        tmp_path / "book.ipynb",
        "def mix(x):\n    return x + x.cpu()",
        "import torch\n%time pass\nx = torch.ones(2).cuda()\nmix(x)",
        "x - x.cpu()  # devcheck: ignore",
    )
    (finding,) = sh(f"{RUN} --keep-going python -m jupyter execute book.ipynb").findings
    assert finding["location"] == {"file": "book.ipynb:cell 1", "line": 2}
