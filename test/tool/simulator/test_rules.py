"""One-line calls with CUDA's verdict. The tables are model-labelled from PyTorch's source."""

import ast
import csv
import re
from pathlib import Path

import pytest
import torch
import versions

import torch_devcheck

pytestmark = pytest.mark.filterwarnings("ignore")


def rows(name):
    with open(Path(__file__).with_name("data") / name, encoding="utf-8") as file:
        table = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return pytest.mark.parametrize(
        ("code", "verdict"),
        [
            pytest.param(
                row["code"],
                row["verdict"],
                id=row["id"],
                marks=pytest.mark.cuda(devices=1 + bool(re.search(r"\bh[ib]?\(", row["code"]))),
            )
            for row in table
        ],
    )


def prepare(code):
    """Run the set-up, and return the last expression as a function.

    c, g and h make ones on cpu, cuda:0 and cuda:1; with the suffix i, int64 zeros; with b, bools.
    """
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    for letter, device in [("c", "cpu"), ("g", "cuda:0"), ("h", "cuda:1")]:
        for suffix, value in [("", 1.0), ("i", 0), ("b", True)]:
            names[letter + suffix] = lambda *shape, v=value, d=device: torch.full(
                shape, v, device=d
            )
    *setup, last = ast.parse(code).body
    exec(compile(ast.Module(setup, []), "<row>", "exec"), names)
    return lambda: eval(compile(ast.Expression(last.value), "<row>", "eval"), names)


@rows("placement.tsv")
def test_placement(code, verdict):
    if verdict == "error":
        with pytest.raises((RuntimeError, TypeError)) as caught:
            prepare(code)()
        assert not re.search("not simulated|driver|ATen_cuda", str(caught.value))
    else:
        result = prepare(code)()
        assert str((result[0] if isinstance(result, tuple | list) else result).device) == verdict


@rows("syncs.tsv")
def test_waits(code, verdict, monkeypatch):
    # The default, which importing dynamo turns off.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    if code == "g(3).__setitem__(gi(2), 2.0)" and versions.ASSIGNING_A_NUMBER_FILLS:
        verdict = "none"
    if code == "torch.normal(g(3), g(3))" and not versions.NORMAL_READS_ITS_STD:
        verdict = "none"
    call, waited = prepare(code), "none"
    try:
        with torch_devcheck.forbid_sync():
            call()
    except RuntimeError as error:
        waited = "sync" if "synchronizing" in str(error) else repr(error)
    assert waited == verdict


@pytest.mark.skipif(
    not "2.14" <= torch.__version__ < "2.15", reason="the referee's, for torch 2.14"
)
@rows("verdicts_2_14.tsv")
def test_verdicts_that_are_not_the_cpus(code, verdict, monkeypatch):
    if verdict == "sync":
        test_waits(code, verdict, monkeypatch)
    else:
        test_placement(code, verdict)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("g(3) + c(3)", "Expected all tensors to be on the same device, but found at least two"),
        ("g(2, 2) @ c(2, 2)", "Expected all tensors to be on the same device, but got mat2 is on"),
        ("F.conv1d(g(1, 1, 3), c(1, 1, 2))", "Input type (torch.cuda.FloatTensor) and weight type"),
        ("c(3)[gi(2)]", "indices should be either on cpu or on the same device as the indexed"),
        ("g(3).masked_fill(cb(3), 0)", "expected self and mask to be on the same device, but got"),
        ("nn.GRU(1, 1).cuda()(g(1, 1), c(1, 1))", "Input and hidden tensors are not at the same"),
        ("g(3).pin_memory()", "cannot pin 'torch.cuda.FloatTensor' only dense CPU tensors"),
        ("gi(2, 2) @ gi(2, 2)", "\"addmm_cuda\" not implemented for 'Long'"),
    ],
)
def test_pytorchs_words_come_first(code, words):
    with pytest.raises(RuntimeError) as caught:
        prepare(code)()
    assert str(caught.value).startswith(words)


@pytest.mark.cuda
def test_sync_modes_nest_and_warn():
    x = torch.ones((), device="cuda")
    with torch_devcheck.forbid_sync():
        with torch_devcheck.allow_sync():
            assert x.item() == 1
        with pytest.raises(RuntimeError, match="synchronizing"):
            x.item()
    torch.cuda.set_sync_debug_mode("warn")
    with pytest.warns(UserWarning, match="synchronizing"):
        x.item()
    torch.cuda.set_sync_debug_mode("default")
