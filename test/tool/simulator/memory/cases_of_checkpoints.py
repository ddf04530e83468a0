"""Run by test_shapes_only.py."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from torch import nn

import torch_devcheck
from _devcheck.simulator import native
from _devcheck.simulator.checkpoints.protection import protection
from _devcheck.simulator.shapes import weights

pytestmark = pytest.mark.simulated
REAL = "trained for days"


@pytest.fixture
def state(tmp_path, monkeypatch):
    """Made up, beside a folder of checkpoints that another process has written."""
    monkeypatch.chdir(tmp_path)
    files = "old/last.pt old/config.json old/log.txt"
    subprocess.run(
        f"mkdir old; printf '{REAL}' | tee {files}; ln -s last.pt old/best.pt",
        shell=True,
        check=True,
    )
    yield {"step": 3, "model": nn.Linear(1024, 1024).cuda().state_dict()}
    protection.remove_remains()
    assert sorted(os.listdir()) == ["old"]
    assert sorted(os.listdir("old")) == ["best.pt", "config.json", "last.pt", "log.txt"]
    assert {Path("old", name).read_text() for name in ("best.pt", "last.pt", "config.json")} == {
        REAL
    }


def into_an_open_file(state, path):
    with open(path, "wb") as file:
        torch.save(state, file)
        os.fsync(file.fileno())


def by_way_of_a_buffer(state, path):
    torch.save(state, buffer := io.BytesIO())
    Path(path).write_bytes(buffer.getvalue())


def beside_it_and_renamed(state, path):
    into_an_open_file(state, "partial")
    os.replace("partial", path)
    os.chmod(path, 0o644)


def and_then_copied(state, path):
    torch.save(state, "epoch.pt")
    assert os.path.getsize("epoch.pt") == 0
    shutil.copy("epoch.pt", path)


def after_rotating(state, path):
    if os.path.exists(path):
        os.rename(path, "previous.pt")
        Path(path).unlink()
    torch.save(state, "epoch.pt")
    os.symlink(os.path.abspath("epoch.pt"), path)


def through_a_descriptor(state, path):
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file:
        torch.save(state, file)


def compressed(state, path):
    with gzip.open(path, "wb") as file:
        torch.save(state, file)


def as_a_script(state, path):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    torch.jit.script(nn.Linear(1024, 1024)).save(path)


def as_an_exported_program(state, path):
    torch.export.save(torch.export.export(nn.Linear(1024, 1024), (torch.ones(1024),)), path)


def with_safetensors(state, path):
    pytest.importorskip("safetensors.torch").save_file(state["model"], path)


@pytest.mark.parametrize("path", ["old/last.pt", "old/best.pt", "new.pt"])
@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        into_an_open_file,
        by_way_of_a_buffer,
        beside_it_and_renamed,
        and_then_copied,
        after_rotating,
        through_a_descriptor,
        compressed,
        as_a_script,
        as_an_exported_program,
        with_safetensors,
    ],
    ids=lambda each: each.__name__,
)
def test_nothing_is_written_and_nothing_lost(state, save, path):
    save(state, path)


@pytest.mark.parametrize("module", [bz2, gzip, lzma, tarfile])
def test_an_archiver_leaves_an_older_checkpoint(state, module):
    module.open("old/last.pt", "w").close()
    assert Path("old/last.pt").read_text() == REAL


def test_a_small_tensor_that_comes_from_a_large_one_is_not_saved(state):
    torch.save(state["model"]["weight"].sum(0).cpu(), "new.pt")
    with pytest.raises(torch_devcheck.NotSimulatedError, match="did not write"):
        torch.load("new.pt")


def test_real_values_are_saved_but_not_into_an_older_checkpoint(state):
    for path in ("new.pt", "new.pt", "old/last.pt"):
        torch.save(torch.arange(3, device="cuda"), path)
    assert torch.load("new.pt").tolist() == [0, 1, 2]
    os.remove("new.pt")
    for name in ("config.json", "log.txt"):
        Path("old", name).write_text("new")
    assert Path("old/log.txt").read_text() == "new"
    shutil.rmtree("old")


def test_pytorchs_own_writer_leaves_an_older_checkpoint(state):
    torch._C.PyTorchFileWriter("old/last.pt").write_end_of_file()


def test_a_folder_with_an_older_file_stays(state):
    os.mkdir("checkpoint-5")
    os.utime("old/log.txt", (0, 0))
    os.rename("old/log.txt", "checkpoint-5/log.txt")
    torch.save(state, "checkpoint-5/optimizer.pt")
    protection.remove_remains()
    os.rename("checkpoint-5/log.txt", "old/log.txt")


def test_a_folder_without_its_weights_is_not_left_to_resume_from(state):
    os.mkdir("checkpoint-5")
    Path("checkpoint-5/trainer_state.json").write_text("{}")
    torch.save(state, "checkpoint-5/optimizer.pt")


def test_large_weights_are_not_loaded_beyond_the_allowance(tmp_path, monkeypatch):
    saved = {name: torch.arange(2.0**19) for name in "ab"} | {"small": torch.arange(3.0)}
    torch.save(saved, tmp_path / "weights")
    loaders = [lambda: torch.load(tmp_path / "weights")]
    if "safetensors.torch" in sys.modules:
        safetensors = sys.modules["safetensors.torch"]
        safetensors.save_file(saved, tmp_path / "safe")
        loaders.append(
            lambda: {
                key: safetensors.safe_open(tmp_path / "safe", "pt").get_slice(key)[:]
                for key in saved
            }
        )
        loaders.append(lambda: safetensors.load_file(tmp_path / "safe"))
    for load in loaders:
        monkeypatch.setattr(weights, "_allowance", [3 * 2**20])
        loaded = load()
        assert [native.is_made_up(loaded[key]) for key in saved] == [False, True, False]
        assert loaded["a"].equal(saved["a"]) and loaded["small"].tolist() == [0, 1, 2]
