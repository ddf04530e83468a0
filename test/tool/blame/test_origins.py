"""Where tensors were made, what they are called, and which is to blame."""

import collections
import copy
import gc
import io
import pickle
import sys
import weakref

import numpy as np
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.simulated


def finding_of(action):
    from _devcheck.simulator.errors.recognition import findings_in

    with pytest.raises((RuntimeError, TypeError)) as caught:
        action()
    return next((finding for _, _, finding in findings_in(caught.value)), None)


def culprit_of(tensor):
    other = torch.ones(tensor.shape, device="cuda:0")
    return finding_of(lambda: torch.stack([other, other, tensor])).culprit


def reloaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    file.seek(0)
    return torch.load(file)


def shared(tensor):
    tensor.share_memory_()
    return tensor


@pytest.mark.parametrize(
    ("make", "fragment"),
    [
        (lambda: torch.zeros(2), "zeros"),
        (lambda: torch.empty(0, 2), "empty"),
        (lambda: torch.from_numpy(np.ones(2)), "from_numpy"),
        (lambda: torch.as_tensor(np.ones(2)), "as_tensor"),
        (lambda: torch.frombuffer(bytearray(8), dtype=torch.float32), "frombuffer"),
        (lambda: torch.from_dlpack(np.ones(2)), "from_dlpack"),
        (lambda: reloaded(torch.ones(2)), "torch.load"),
        (lambda: shared(torch.ones(2)), "lambda: shared"),
        (lambda: pickle.loads(pickle.dumps(torch.ones(2))), "pickle"),
        (lambda: copy.deepcopy(torch.ones(2)), "deepcopy"),
        (lambda: nn.Linear(2, 2).weight.T, "nn.Linear"),
        (lambda: torch.ones(2).to("cuda:1"), "cuda:1"),
    ],
)
def test_born(make, fragment):
    culprit = culprit_of(make())
    assert culprit.born.file.endswith("test_origins.py") and fragment in culprit.born.source


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_root_is_where_the_device_was_chosen(device):
    first = torch.ones(2, device="cuda:0")
    chosen = first.to(device)
    derived = torch.cat([chosen * 2, chosen]).double()
    last = 1 + derived.new_zeros(2)
    culprit = culprit_of(last)
    assert culprit.born.source.startswith("last =") and culprit.root.source.startswith("chosen =")
    assert culprit_of(chosen).root is None


def test_a_gradient_is_born_at_backward():
    x = torch.ones(2, device="cuda:1", requires_grad=True)
    (x * x).sum().backward()
    assert "backward()" in culprit_of(x.grad).born.source


def test_lines_stay_right_when_code_objects_are_reused():
    for line in range(1, 200):
        made = eval(compile("\n" * (line - 1) + "torch.ones(1)", f"generated{line % 3}.py", "eval"))
        born = culprit_of(made).born
        assert (born.file, born.line) == (f"generated{line % 3}.py", line)


def test_tracking_keeps_nothing_alive():
    def make():
        array, local = np.ones(2), nn.Identity()
        return weakref.ref(array), weakref.ref(local), torch.from_numpy(array).cuda()

    array, local, tensor = make()
    assert array() is None and local() is None and sys.getrefcount(tensor) <= 2
    gone = weakref.ref(host := torch.ones(2))
    with pytest.raises(RuntimeError):
        tensor + host
    del host
    gc.collect()
    assert gone() is None
    assert torch.empty(0).untyped_storage().data_ptr() == 0


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = torch.ones(4)

    def forward(self, x):
        return x * self.mask[:2].sqrt()


def test_names_start_from_the_model_and_follow_derivation():
    model = nn.ModuleDict({"blocks": nn.Sequential(Block())}).cuda()
    finding = finding_of(lambda: model.blocks(torch.ones(2, device="cuda")))
    assert finding.culprit.name == "derived from model.blocks.0.mask"
    assert 'register_buffer("mask"' in finding.hint


def test_optimizer_state_is_named():
    model = nn.Linear(2, 1, bias=False)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).backward()
    optimizer.step()
    model.cuda()
    assert finding_of(optimizer.step).culprit.name == "optimizer.state[0].exp_avg"


def test_between_gpus_the_input_is_blamed_rather_than_the_weights():
    layer, x = nn.Linear(2, 2, bias=False, device="cuda:1"), torch.ones(1, 2, device="cuda:0")
    finding = finding_of(lambda: layer(x))
    assert (finding.culprit.name, finding.hint) == ("x", None)


def test_no_hint_without_evidence():
    on_purpose = torch.ones(2, device="cpu")
    moved = on_purpose.cuda()
    assert finding_of(lambda: moved + on_purpose).hint is None


def test_a_misplaced_seed_gradient():
    x = torch.ones(2, device="cuda", requires_grad=True)
    seed = torch.ones(2)
    assert finding_of(lambda: (x * 2).backward(seed)).culprit.born.source.startswith("seed =")


def test_other_errors_get_no_finding():
    x = torch.ones(2, device="cuda")
    assert finding_of(lambda: x + torch.ones(3, device="cuda")) is None


def test_uninitialised_parameters_do_not_disturb_the_search():
    model = nn.ModuleList([nn.LazyLinear(2), nn.RNN(2, 2)])
    finding = finding_of(lambda: model[1](torch.ones(1, 2, device="cuda"), None))
    assert finding.culprit.name == "model.1.weight_ih_l0"


def test_explaining_runs_none_of_the_programs_code():
    calls = []

    def spy(*args):
        calls.append(args[1:])
        raise AssertionError

    traps = dict.fromkeys(
        ["__iter__", "__getitem__", "__len__", "__getattr__", "items", "__repr__"], spy
    )
    traps.update(dict.fromkeys(["__class__", "__dict__", "device", "_fields"], property(spy)))
    bases = [object, list, tuple, dict, collections.abc.Mapping, collections.UserDict]
    held = [type("Trap", (base,), traps) for base in bases]
    held = [
        base.__new__(kind)
        for base, kind in zip([object, list, tuple, dict, object, object], held, strict=True)
    ]
    model = nn.Module()
    model.held, model.keyed = held, {held[0]: torch.ones(1)}
    x, first = torch.ones(2, device="cuda"), held[1]
    assert finding_of(lambda: (model, held, x + torch.ones(2))).culprit.born
    assert finding_of(lambda: (first, held[1], x.numpy())).culprit.name == "x"
    assert calls == []


def test_the_search_looks_at_as_little_beside_a_larger_corpus(monkeypatch):
    from _devcheck.blame import holdings

    def objects_opened(count):
        corpus = [{"ids": list(range(64)), "mask": [[1]]} for _ in range(count)]
        opened.clear()
        assert finding_of(lambda: (corpus, torch.ones(2).cuda() + mask)).culprit.name == "mask"
        return len(opened)

    opened, mask, original = [], torch.ones(2), holdings._stored_members
    monkeypatch.setattr(holdings, "_stored_members", lambda v: opened.append(1) or original(v))
    assert 0 < objects_opened(2_000) == objects_opened(20_000) < 2_000


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
@pytest.mark.parametrize(
    "like", [torch.zeros_like, torch.empty_like, torch.rand_like, lambda x: torch.full_like(x, 2)]
)
def test_a_root_is_passed_on_by_like(device, like):
    chosen = torch.ones(2, device=device)
    assert culprit_of(like(chosen)).root.source.startswith("chosen =")


def test_no_culprit_is_named_after_a_temporary_of_pytests():
    def compare():
        assert torch.equal(torch.ones(2, device="cuda") + torch.ones(2), torch.ones(2))

    assert finding_of(compare).culprit.name is None


def test_a_librarys_often_called_class_is_not_taken_for_the_users_code():
    library = {"torch": torch}
    source = """
class Box:
    def __init__(self):
        self.tensor = torch.ones(2)
def make():
    return [Box() for _ in range(100)][-1].tensor
"""
    exec(compile(source, "/lib/site-packages/boxes.py", "exec"), library)
    tensor = library["make"]()
    assert culprit_of(tensor).born.source == 'tensor = library["make"]()'
