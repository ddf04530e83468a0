"""A seeded slice of the OpInfo sweeps; tools/checks/opinfo.py runs the whole."""

import random

import pytest

import torch_devcheck

pytestmark = pytest.mark.simulated
if not torch_devcheck.is_simulating():  # importing the database takes seconds
    pytest.skip("needs --devcheck", allow_module_level=True)
pytest.importorskip("expecttest")

from tool.simulator import opinfo  # noqa: E402

DISAGREEMENTS = opinfo.read_list("disagreements.tsv")
LEGAL = opinfo.read_list("legal_mixes.tsv")
SLICE = random.Random(0).sample(sorted(opinfo.ENTRIES), 60)


@pytest.mark.parametrize("name", sorted({*SLICE, *DISAGREEMENTS} & opinfo.ENTRIES.keys()))
def test_values_agree_with_the_cpu(name):
    problem = opinfo.disagreement(name, limit=None if name in DISAGREEMENTS else 5)
    assert bool(problem) == (name in DISAGREEMENTS), problem or "the listed disagreement is stale"


@pytest.mark.parametrize("name", SLICE)
def test_only_legal_mixes_are_accepted(name):
    verdicts = opinfo.wrong_device_verdicts(name, limit=5)
    assert [key for key, accepted in verdicts.items() if accepted and key not in LEGAL] == []
