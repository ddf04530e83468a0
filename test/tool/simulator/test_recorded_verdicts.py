"""A slice of the sweep, against the verdicts that `python -m sweep slice` kept from the referee."""

from pathlib import Path

import pytest
import torch

import torch_devcheck

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore")]
RECORDED = Path(__file__).with_name("data") / f"referee-{torch.__version__[:4]}.jsonl"
if not torch_devcheck.is_simulating() or not RECORDED.exists():
    pytest.skip("needs --devcheck, and a slice for this release", allow_module_level=True)
pytest.importorskip("expecttest")

from sweep import agreement, calls, samples, verdicts  # noqa: E402

THEIRS = agreement.read(RECORDED)
ENTRIES = samples.entries()


@pytest.mark.parametrize("entry", sorted({name.split()[0] for name in THEIRS}))
def test_the_simulator_agrees_or_the_difference_is_listed(entry):
    ours = {
        each.name: verdicts.judge(each) for each in calls.of(ENTRIES[entry]) if each.name in THEIRS
    }
    assert any(ours.values())
    tally = agreement.compare(THEIRS, {name: each for name, each in ours.items() if each})
    assert not tally.unlisted, tally.describe_unlisted()
