import copy
import io
import pickle
import threading

import pytest
import torch
import versions

import torch_devcheck as dc
from torch_devcheck import Device


@pytest.mark.parametrize(
    "arguments",
    [("cuda:1",), ("cuda", 1), (1,), (torch.device("cuda:1"),), (torch.cuda.device(1),)],
)
def test_every_spelling_gives_the_same_device(arguments):
    made, plain = Device(*arguments), torch.device("cuda:1")
    assert isinstance(made, torch.device) and isinstance(made, Device)
    assert made == plain and plain == made and not made != plain  # noqa: SIM202
    assert made == Device(made) == "cuda:1"
    assert made != torch.device("cuda") and made != Device("cuda:0") and made != 1
    assert (made.type, made.index, str(made), f"{made}") == ("cuda", 1, "cuda:1", "cuda:1")
    assert repr(made) == repr(plain)
    assert {plain: "found"}[made] == {made: "found"}[plain] == "found"


@pytest.mark.parametrize("arguments", [(None,), (1.5,), (True,), (1, 1)])
def test_other_things_are_refused(arguments):
    with pytest.raises(TypeError, match="device"):
        Device(*arguments)


def test_it_is_accepted_wherever_a_device_is(device, fresh_compiler):
    made = Device(torch.ones(1, device=device))
    saved = io.BytesIO()
    torch.save(torch.ones(1), saved)

    def load(location):
        return torch.load(io.BytesIO(saved.getvalue()), map_location=location)

    fullgraph = versions.DYNAMO_TRACES_STR_SUBCLASSES
    compiled = torch.compile(lambda x: x.to(made) + 1, fullgraph=fullgraph, backend="eager")
    results = [
        torch.empty(1, device=made),
        torch.ones(1).to(made),
        torch.nn.Linear(1, 1).to(made).weight,
        torch.Generator(made),
        load(made),
        load({"cpu": made}),
        compiled(torch.ones(1)),
    ]
    assert {result.device for result in results} == {device}
    assert torch.ops.devcheck.is_type(results[0], made)


def test_it_pickles_as_a_plain_device_and_copies_as_itself():
    made, saved = Device("cuda:1"), io.BytesIO()
    torch.save({"device": made}, saved)
    saved.seek(0)
    for loaded in (
        pickle.loads(pickle.dumps(made)),
        torch.load(saved, weights_only=True)["device"],
    ):
        assert type(loaded) is torch.device and loaded == made
    assert type(copy.deepcopy(made)) is type(copy.copy(made)) is Device


def test_with_sets_the_default_device_nests_and_restores(other_device):
    outer = Device(other_device)
    with pytest.raises(KeyError), outer as entered:
        assert entered is outer and torch.empty(1).device == other_device
        with Device("cpu"):
            with outer:
                assert torch.empty(1).device == other_device
            assert torch.empty(1).is_cpu
        raise KeyError
    assert torch.empty(1).is_cpu


def test_threads_can_share_one_device():
    shared, inside, seen = Device("meta"), threading.Barrier(2), []

    def work():
        with shared:
            inside.wait()
        seen.append(torch.empty(1).device.type)

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == ["cpu", "cpu"]


@pytest.mark.cuda(devices=2)
def test_with_sets_the_current_device():
    with pytest.raises(KeyError), Device("cuda:1"):
        assert torch.cuda.current_device() == torch.empty(1).device.index == 1
        with dc.cuda.device(0):
            assert (torch.cuda.current_device(), torch.empty(1).device.index) == (0, 1)
        assert dc.cuda.device(None).idx == dc.cuda.device("cuda").idx == 1
        raise KeyError
    assert torch.cuda.current_device() == 0


@pytest.mark.cuda
def test_the_drop_in_leaves_the_default_device_alone():
    with dc.cuda.device(0) as entered:
        assert torch.empty(1).is_cpu and torch.empty(1, device=entered).is_cuda


def test_the_drop_in_takes_what_torch_cuda_device_takes():
    assert isinstance(dc.cuda.device(1), torch.device) and isinstance(dc.cuda.device(1), Device)
    assert dc.cuda.device("cuda:1").idx == torch.cuda.device("cuda:1").idx == 1
    with dc.cuda.device(-1) as nothing:
        assert nothing.idx == -1
    with pytest.raises(ValueError, match="Expected a cuda device"):
        dc.cuda.device("cpu")
