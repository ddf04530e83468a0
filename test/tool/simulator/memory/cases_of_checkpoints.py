"""Run by test_shapes_only.py."""

import gzip
import io
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import torch_devcheck
from _devcheck.simulator import native
from _devcheck.simulator.shapes import weights

pytestmark = pytest.mark.simulated


@pytest.fixture(autouse=True)
def takes_no_space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert sum(each.stat().st_size for each in tmp_path.rglob("*")) < 10 * 2**20


def into_an_open_file(state):
    with open("part", "wb") as file:
        torch.save(state, file)
    os.replace("part", "last.pt")
    return torch.load(shutil.copy("last.pt", "best.pt"), mmap=True)


def by_way_of_a_buffer(state):
    torch.save(state, buffer := io.BytesIO())
    Path("last.pt").write_bytes(buffer.getvalue())
    return torch.load(Path("last.pt"), map_location="cpu")


def compressed(state):
    with gzip.open("last.gz", "wb") as file:
        torch.save(state, file)
    with gzip.open("last.gz") as file:
        return torch.load(file)


def with_safetensors(state):
    safetensors.torch.save_file(state, "model.safetensors")
    with safetensors.safe_open("model.safetensors", "pt") as file:
        part = file.get_slice("weight")
        assert (part.get_shape(), part[2:5].shape) == ([2**15] * 2, (3, 2**15))
    return safetensors.torch.load_file("model.safetensors", device="cuda")


def as_bytes_of_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


def distributed(state):
    dcp.save(state, checkpoint_id="sharded", no_dist=True)
    loaded = {name: torch.empty_like(tensor) for name, tensor in state.items()}
    dcp.load(loaded, checkpoint_id="sharded", no_dist=True)
    return loaded


@pytest.mark.parametrize(
    "save_and_load",
    [
        into_an_open_file,
        by_way_of_a_buffer,
        compressed,
        with_safetensors,
        as_bytes_of_safetensors,
        distributed,
    ],
)
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_checkpoint_is_read_back_with_its_sizes_and_its_real_values(save_and_load):
    weight = torch.randn(2**15, 2**15, device="cuda")
    state = {"weight": weight, "sums": weight.sum(0), "steps": torch.arange(3, device="cuda")}
    loaded = save_and_load(state)
    assert loaded["steps"].tolist() == [0, 1, 2]
    for name in ("weight", "sums"):
        assert loaded[name].shape == state[name].shape and native.is_made_up(loaded[name])


def test_tied_weights_are_saved_once():
    model = nn.Sequential(nn.Linear(4096, 4096), nn.Linear(4096, 4096))
    model[1].weight = model[0].weight
    safetensors.torch.save_model(model, "model.safetensors")
    assert not any(safetensors.torch.load_model(model, "model.safetensors"))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_program_is_saved_but_cannot_be_loaded():
    model = nn.Linear(4096, 4096)
    torch.export.save(torch.export.export(model, (torch.ones(4096),)), "exported.pt2")
    with pytest.raises(torch_devcheck.NotSimulatedError, match="weights are made up"):
        torch.export.load("exported.pt2")
    if hasattr(torch.jit, "script"):
        torch.jit.save(torch.jit.script(model), "script.pt")
        with pytest.raises(torch_devcheck.NotSimulatedError, match="weights are made up"):
            torch.jit.load("script.pt")


def test_large_weights_are_not_loaded_beyond_the_allowance(monkeypatch):
    saved = {name: torch.arange(2.0**19) for name in "ab"} | {"small": torch.arange(3.0)}
    torch.save(saved, "weights")
    safetensors.torch.save_file(saved, "safe")
    for load in [
        lambda: torch.load("weights"),
        lambda: {key: safetensors.safe_open("safe", "pt").get_slice(key)[:] for key in saved},
        lambda: safetensors.torch.load_file("safe"),
    ]:
        monkeypatch.setattr(weights, "_allowance", [3 * 2**20])
        loaded = load()
        assert [native.is_made_up(loaded[key]) for key in saved] == [False, True, False]
        assert loaded["a"].equal(saved["a"]) and loaded["small"].tolist() == [0, 1, 2]
