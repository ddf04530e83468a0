"""The guards on lists, dicts, dataclasses and modules."""

import collections
import dataclasses
import re

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

import torch_devcheck as dc

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    ids: torch.Tensor
    extra: object = None


def module_with(good, attach):
    module = torch.nn.Sequential(torch.nn.Linear(1, 1, device=good.device))
    attach(module[0])
    return module


# What holds a good and a bad tensor, by the path to the bad one.
HOLDERS = {
    "[1]": lambda good, bad: [good, bad],
    "[1][0]": lambda good, bad: (good, [bad]),
    "['mask']": lambda good, bad: {"ids": good, "name": "a", "none": None, "mask": bad},
    "['x']": lambda good, bad: collections.UserDict(ids=good, x=bad),
    ".second": Pair,
    ".extra['k'][1]": lambda good, bad: Batch(good, {"k": [3, bad]}),
    ".0.scale": lambda good, bad: module_with(good, lambda it: it.register_buffer("scale", bad)),
    ".0.plain": lambda good, bad: module_with(good, lambda it: setattr(it, "plain", bad)),
    ".0.hidden[0].weight": lambda good, bad: module_with(
        good, lambda it: setattr(it, "hidden", [torch.nn.Linear(1, 1, device=bad.device)])
    ),
}


@pytest.mark.parametrize("path", HOLDERS)
def test_the_misplaced_tensor_is_named_by_its_path(path, other_device):
    good = torch.ones(1, device=other_device)
    dc.expect_device(HOLDERS[path](good, good), other_device)
    dc.expect_same_device(HOLDERS[path](good, good))
    assert not dc.is_type(HOLDERS[path](good, good), other_device)
    holder, message = HOLDERS[path](good, torch.ones(1)), f"`it{path}` on {other_device}"
    with pytest.raises(RuntimeError, match=re.escape(message)):
        dc.expect_device(holder, other_device, "it")
    with pytest.raises(RuntimeError, match=re.escape(f"{message}, the device of `it")):
        dc.expect_same_device(holder, "it")


def test_a_model_and_its_batch():
    with pytest.raises(
        RuntimeError, match=r"`tensors\[1\]\.ids` on meta, .* `tensors\[0\]\.weight`"
    ):
        dc.expect_same_device([torch.nn.Linear(1, 1, device="meta"), Batch(torch.ones(1))])


def test_a_mapping_whose_keys_are_tensors_stands_for_those():
    here, there = torch.ones(1), torch.ones(1, device="meta")
    dc.expect_same_device({there: {"step": here, "average": there}})
    with pytest.raises(RuntimeError, match=r"`tensors\[1\]` on meta"):
        dc.expect_same_device({there: None, here: None})


def test_what_belongs_on_the_host_or_is_recomputed_passes(other_device):
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2, device=other_device)])
    pruned = prune.identity(torch.nn.Linear(1, 1), "weight").to(other_device)
    assert packed.batch_sizes.is_cpu and pruned.weight.is_cpu
    pruned.cycle = [pruned]
    lazy = torch.nn.LazyLinear(1, device=other_device)
    for holder in (packed, pruned, lazy, torch.nn.ReLU(), {}, []):
        dc.expect_device(holder, other_device)
        dc.expect_same_device(holder)


@pytest.mark.parametrize("wrong", [None, 3, "cpu", object(), Batch, [1.0, 2.0], np.ones(2)])
def test_other_types_are_refused(wrong):
    with pytest.raises(TypeError, match="expect_device: expected a tensor for `it`, but got"):
        dc.expect_device(wrong, "cpu", "it")
    with pytest.raises(TypeError, match="expect_same_device: expected a tensor for `it"):
        dc.expect_same_device(wrong, "it")


class Guarded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.ReLU())

    def forward(self, batch):
        dc.expect_device(batch["target"], "cpu", "target")
        dc.expect_device(self, "cpu")
        dc.expect_same_device([self.layers, Batch(batch["ids"], 3)], "all")
        return self.layers[0].weight + 1


def batch_with(ids="cpu", target="cpu"):
    return {"ids": torch.ones(1, device=ids), "target": [torch.ones(1, device=target)]}


@pytest.mark.parametrize("how", ["compile", "export", "strict export"])
def test_in_graphs(how, fresh_compiler):
    if how == "compile":
        model = torch.compile(Guarded(), fullgraph=True, backend="aot_eager")
    else:
        model = torch.export.export(Guarded(), (batch_with(),), strict=how != "export").module()
    assert model(batch_with()).shape == (1, 1)
    with pytest.raises(RuntimeError, match=r"expected `target\[0\]` on cpu"):
        model(batch_with(target="meta"))
    with pytest.raises(RuntimeError, match=r"all\[1\]\.ids\S* on cpu"):
        model(batch_with(ids="meta"))
