"""Repeated layers share a name in the reports."""

import pytest
from torch import nn

from _devcheck.simulator.memory import modules

pytestmark = pytest.mark.simulated


def test_a_name_covers_no_sibling_of_another_class():
    model = nn.Sequential(*(nn.Sequential(nn.ReLU(), nn.Tanh(), nn.ReLU()) for _ in range(2)))
    for parent in model.modules():
        for name, child in parent.named_children():
            modules._adopt(parent, name, child)
    leaves = [modules.number_of(leaf) for block in model for leaf in block]
    names = {name: copies for name, copies, _ in modules.folded(leaves)}
    assert names == {"Sequential.*.{0,2}": 4, "Sequential.*.1": 2}
