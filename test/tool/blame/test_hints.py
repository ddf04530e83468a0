"""A hint follows from what was called, and never points the wrong way."""

import collections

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


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))

    def forward(self, x):
        return self.layers(x)


def test_the_module_to_move_is_the_largest_that_has_nothing_on_a_gpu():
    net, x = Net(), torch.ones(2, device="cuda")
    assert finding_for(lambda: net(x)).hint == "its module is not on cuda:0; call net.to(device)"
    net.cuda().layers[1] = nn.Linear(2, 2)
    assert finding_for(lambda: net(x)).hint.endswith("call net.layers[1].to(device)")


class Batch(collections.UserDict):
    def to(self, device):
        return Batch({key: value.to(device) for key, value in self.items()})


def test_a_tokenizers_batch():
    def tokenize(text, return_tensors):
        return Batch(input_ids=torch.tensor([len(text), 0]))

    embed = nn.Embedding(9, 2).cuda()
    batch = tokenize("text", return_tensors="pt")
    assert finding_for(lambda: embed(batch["input_ids"])).hint == (
        "a tokenizer or processor leaves its whole batch on the CPU; write batch = batch.to(device)"
    )
    ids = (lambda return_tensors: torch.tensor([1]))(return_tensors="pt")
    assert finding_for(lambda: embed(ids)).hint.endswith("call .to(device) on what it returns")


@pytest.mark.parametrize("layer", ["function", "module", "encoder"])
@pytest.mark.parametrize("maker", ["torch.ones", "generate_square_subsequent_mask"])
def test_a_mask_that_pytorch_converts(layer, maker):
    x = torch.ones(4, 1, 8, device="cuda")
    if maker == "torch.ones":
        mask = torch.ones(4, 4, dtype=torch.bool).triu(1)
    else:
        mask = nn.Transformer.generate_square_subsequent_mask(4)
    heads = x.view(1, 1, 4, 8)
    attend = {
        "function": lambda: nn.functional.scaled_dot_product_attention(heads, heads, heads, mask),
        "module": lambda: nn.MultiheadAttention(8, 2).cuda()(x, x, x, attn_mask=mask),
        "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 8).cuda()(x, mask),
    }[layer]
    finding = finding_for(attend)
    assert finding.hint.startswith(f"{maker}() has no device=")
    assert finding.culprit.name in ("mask", "derived from mask")
