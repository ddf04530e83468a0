import torch
from torch import nn

from torch_devcheck import misplaced

CPU = torch.device("cpu")


def test_a_module(other_device):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    model[0].mask, model[0].extra = torch.ones(2), [nn.Linear(1, 1, bias=False), model]
    assert misplaced(model) == {}
    assert misplaced(model.to(other_device)) == {"0.mask": CPU, "0.extra[0].weight": CPU}
    assert "1.running_mean" in misplaced(model, "cpu")


def test_an_optimizer_is_held_to_its_parameters(other_device):
    weight = nn.Parameter(torch.ones(2, device=other_device))
    optimizer = torch.optim.Adam([weight])
    optimizer.state[weight] = {"step": torch.tensor(1.0), "exp_avg": torch.ones(2)}
    assert misplaced(optimizer) == {"state[0].exp_avg": CPU}


def test_a_batch(other_device):
    packed = nn.utils.rnn.pack_sequence([torch.ones(2, device=other_device)])
    batch = {"text": packed, "labels": (torch.ones(1), "name")}
    assert misplaced(batch) == {"['labels'][0]": CPU}
