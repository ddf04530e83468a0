"""A hint follows from what was called, and never points the wrong way."""

import pytest
import torch
import torch as th
from torch import nn
from torch import zeros as nothing

pytestmark = pytest.mark.simulated


def finding_for(tensor_or_action):
    from _devcheck.simulator.errors.recognition import recognise

    with pytest.raises(RuntimeError) as caught:
        if callable(tensor_or_action):
            tensor_or_action()
        else:
            torch.ones(2, device="cuda") + tensor_or_action
    return recognise(caught.value).finding


def imported_within():
    from torch import arange

    return arange(2)


def ones(count):
    """Not torch's, although a call of it reads the same."""
    return torch.ones(count, device="cpu")


MAKE = torch.full


@pytest.mark.parametrize(
    ("make", "hint"),
    [
        (lambda: th.ones(2), "torch.ones() has no device="),
        (lambda: nothing(2), "torch.zeros() has no device="),
        (lambda: MAKE((2,), 1), "torch.full() has no device="),
        (imported_within, "torch.arange() has no device="),
        (lambda: th.ones(2).to(th.half), "torch.ones() has no device="),
        (lambda: th.FloatTensor([1, 2]), "torch.FloatTensor() makes a CPU tensor"),
        (lambda: th.Tensor([1, 2]), "torch.Tensor() makes a CPU tensor"),
        (lambda: (th.zeros(2).cuda(), th.eye(2))[1], "torch.eye() has no device="),
        (lambda: th.zeros(2).cuda().cpu(), ".cpu() moved it"),
        (lambda: ones(2), None),
    ],
)
def test_the_maker(make, hint):
    found = finding_for(make()).hint
    assert found is None if hint is None else found.startswith(hint)


class Scale(nn.Module):
    def forward(self, x):
        return x * self.table


def test_registering_a_buffer_helps_only_before_the_move():
    early, late, x = Scale(), Scale().cuda(), torch.ones(2, device="cuda")
    early.table = torch.ones(2)
    late.table = torch.ones(2)
    early.cuda()
    assert "register_buffer" in finding_for(lambda: early(x)).hint
    finding = finding_for(lambda: late(x))
    assert finding.hint.endswith("pass the other tensors' device")
    assert [each.place.source[:11] for each in finding.related] == ["early, late"]


def test_a_buffer_that_is_filled_after_the_move():
    filled, returned, x = Scale(), Scale(), torch.ones(2, device="cuda")
    for module in (filled, returned):
        module.register_buffer("table", torch.ones(2))
        module.cuda()
    filled.table = torch.ones(2)
    returned.cpu()
    assert finding_for(lambda: filled(x)).hint.startswith("torch.ones() has no device=")
    assert finding_for(lambda: returned(x)).hint.startswith("its module is not on cuda:0")


def test_a_dropped_move_in_the_wrong_direction_is_not_the_cure():
    stray, others = torch.ones(2, device="cuda:1"), torch.ones(2, device="cuda:0")
    stray.cpu()
    finding = finding_for(lambda: torch.stack([others, others, stray]))
    assert (finding.culprit.name, finding.hint) == ("stray", None)
