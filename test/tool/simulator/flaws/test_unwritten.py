"""Memory that was never written counts only where a result depends on it."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from _devcheck.simulator import native

pytestmark = pytest.mark.simulated


def empty(*sizes, **options):
    return torch.empty(*sizes, device="cuda", **options)


def ones(*sizes):
    return torch.ones(*sizes, device="cuda")


def cache():
    rows = empty(8, 4)
    rows[:3] = ones(3, 4)
    return rows


def positions(*values):
    return torch.tensor(values, device="cuda")


def test_a_finding_names_the_buffer_its_allocation_and_its_first_reader(survived):
    model = nn.BatchNorm1d(2, device="meta").eval()
    model.to_empty(device="cuda")
    model.load_state_dict(dict.fromkeys(["weight", "bias", "running_var"], torch.ones(2)), False)
    scores = model(ones(3, 2))
    scores.tolist()
    [found] = survived()
    assert found.message == "native_batch_norm reads memory that was never written"
    assert found.location.source == "scores = model(ones(3, 2))"
    assert found.culprit.name == "model.running_mean"
    assert [(each.role, each.place.source) for each in found.related] == [
        ("allocated here", 'model.to_empty(device="cuda")'),
        ("`scores` reaches the host", "scores.tolist()"),
    ]


def host_rows(written):
    rows = torch.empty(4, 2)
    rows[written] = 1
    return rows


def test_a_parameter_whose_initialisation_was_forgotten(survived):
    model = nn.Linear(2, 2)
    model.weight = nn.Parameter(torch.empty(2, 2))
    scores = model.cuda()(ones(3, 2))
    scores.tolist()
    [found] = survived()
    assert found.message == "addmm reads memory that was never written"
    assert found.culprit.name == "model.weight"
    assert found.related[0].place.source == "model.weight = nn.Parameter(torch.empty(2, 2))"


def test_the_hosts_garbage_does_not_count_once_it_is_written_or_left_out(survived):
    assert host_rows(slice(1, 3)).cuda()[1:3].sum().item() == 4
    assert host_rows(slice(1, 3))[1:3].cuda().sum().item() == 4
    assert torch.empty(4).cuda().fill_(1).sum().item() == 4
    through_numpy, through_data = torch.empty(4), nn.Parameter(torch.empty(4))
    through_numpy.numpy()[:] = 0
    through_data.data.zero_()
    assert (through_numpy.cuda() + through_data.cuda()).sum().item() == 0
    model = nn.utils.skip_init(nn.Linear, 2, 2).cuda()
    model.load_state_dict({"weight": torch.ones(2, 2), "bias": torch.ones(2)})
    assert model(ones(2)).tolist() == [3, 3]
    assert survived() == []


def step():
    weight = nn.Parameter(ones(2))
    (weight * empty(2)).sum().backward()
    weight.data.sub_(weight.grad)
    torch.optim.SGD([weight], 0).step()


FAULTY = {
    "a number": lambda: empty(()).item(),
    "a list": lambda: empty(2, dtype=torch.long).tolist(),
    "a branch": lambda: bool(empty((), dtype=torch.bool)),
    "a size": lambda: empty(1, dtype=torch.int32).nonzero(),
    "an array": lambda: empty(4).cpu().numpy(),
    "a file": lambda: torch.save(empty(4), io.BytesIO()),
    "a sum on the host": lambda: cache().cpu().sum(),
    "accumulated into": lambda: empty(2).add_(1).tolist(),
    "one row too many": lambda: cache()[:4].sum().item(),
    "a row by its index": lambda: cache()[positions(1, 5)].tolist(),
    "a column that was left out": lambda: empty(2, 2).index_fill_(1, positions(0), 1).tolist(),
    "there and back": lambda: cache().cpu().cuda().sum().item(),
    "a step": step,
    "uploaded": lambda: torch.empty(1).cuda().item(),
    "uploaded in another dtype": lambda: torch.empty(4).to("cuda", torch.half).sum().item(),
    "uploaded like another": lambda: torch.empty_like(torch.ones(4).half()).cuda().tolist(),
    "uploaded without its end": lambda: host_rows(slice(0, 3)).cuda().sum().item(),
}


@pytest.mark.parametrize("name", FAULTY)
def test_faulty(name, survived):
    FAULTY[name]()
    assert [each.kind for each in survived()] == ["unwritten-memory"]


@pytest.mark.parametrize("stale", [0.0, 0.5, 0.537, 1.537, 1e30])
def test_a_finding_does_not_depend_on_what_the_memory_holds(survived, stale):
    unwritten = empty(3)
    with native.AccessScope("leaving garbage", unwritten.device) as scope:
        scope.read(unwritten).copy_(torch.tensor([torch.nan, stale, stale]))
    unwritten[1:].sum().item()
    assert [each.kind for each in survived()] == ["unwritten-memory"]


def test_opcheck_may_compare_an_empty_output_with_its_old_self(survived):
    torch.library.opcheck(
        torch.ops.aten.neg.out, (ones(2),), {"out": empty(2)}, test_utils="test_schema"
    )
    assert survived() == []


def filled_by_columns():
    table = empty(3, 4)
    for column in range(4):
        table[:, column] = column
    return table


def initialised_late():
    model = nn.Linear(2, 2, device="meta").to_empty(device="cuda").half()
    twin = copy.deepcopy(model)
    with torch.no_grad():
        twin.weight.mul_(0.5)
    twin.load_state_dict(nn.Linear(2, 2).state_dict())
    return twin(ones(2).half())


def filled_on_the_host():
    host = cache().cpu()
    host.numpy()[3:] = 0
    return host.sum()


def saved_with_room():
    torch.save(rows := cache(), io.BytesIO())
    return rows[0]


SOUND = {
    "the filled part": lambda: cache()[:3].sum(),
    "computed whole, and then cut": lambda: (cache() @ ones(4, 2)).tanh()[:3],
    "cut on the host": lambda: (cache().cpu() * 2)[:3],
    "cut in NumPy": lambda: cache().cpu().numpy()[:3],
    "rows by their indices": lambda: F.embedding(positions(0, 2), cache()),
    "pages": lambda: empty(8, 2).index_copy_(0, positions(5, 1), ones(2, 2))[positions(1, 5)],
    "masked": lambda: cache().masked_fill(torch.arange(8, device="cuda")[:, None] > 2, 0),
    "an unused branch": lambda: torch.where(ones(2) > 0, ones(2), empty(2)),
    "beta=0": lambda: torch.baddbmm(empty(1, 2, 2), ones(1, 2, 2), ones(1, 2, 2), beta=0),
    "out=": lambda: torch.cat([ones(1), ones(2)], out=empty(3)),
    "drawn": lambda: torch.stack([empty(2).normal_(), empty(2, 2)[0].bernoulli_(ones(2))]),
    "a shape": lambda: torch.tensor(nn.Linear(4, 2).cuda()(empty(3, 4)).shape),
    "by columns": filled_by_columns,
    "initialised late": initialised_late,
    "filled on the host": filled_on_the_host,
    "saved with room to spare": saved_with_room,
    "through DLPack": lambda: (torch.from_dlpack(x := empty(2)).fill_(1), x)[1],
    "through its storage": lambda: ((x := empty(2)).untyped_storage().fill_(0), x)[1],
}


@pytest.mark.parametrize("name", SOUND)
def test_sound(name, survived):
    assert SOUND[name]().tolist() and survived() == []


def test_one_line_is_reported_once_and_then_left_alone(survived):
    for _ in range(3):
        empty(2).sum().item()
    assert len(survived()) == 1


def test_safetensors_is_a_file_too(survived, tmp_path):
    pytest.importorskip("safetensors.torch").save_file({"x": empty(2)}, tmp_path / "x")
    assert [each.related[-1].role for each in survived()] == ["it is saved"]


def test_threads_may_fill_a_row_each(survived):
    rows, values = empty(4, 50, 8192), ones(8192)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: [each.copy_(values) for each in row], rows))
    assert rows.sum().item() == rows.numel() and survived() == []


def test_the_host_may_reduce_rows_and_keep_the_written_ones(survived):
    assert cache().cpu().sum(1)[:3].tolist() == [4] * 3 and survived() == []
