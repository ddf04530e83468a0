"""Results that depend on the order of a kernel's threads: conflicting writes and atomic sums."""

import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.simulated


def cuda(*values):
    return torch.tensor(values, device="cuda")


WRITES = {
    "scatter_": lambda x, i, v: x.scatter_(0, i, v),
    "scatter": lambda x, i, v: x.scatter(0, i, torch.cat([v, v])),
    "index_put_": lambda x, i, v: x.index_put_((i,), v),
    "a CPU index": lambda x, i, v: x.index_put_((i.cpu() - 3,), v),
    "columns": lambda x, i, v: torch.ops.aten.index_put_(x[None], [None, i], v)[0],
    "index_copy_": lambda x, i, v: x.index_copy_(0, i, v),
    "put_": lambda x, i, v: x.put_(i, v),
}


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("name", WRITES)
def test_a_conflict_counts_where_its_element_is_read(name, dtype, survived):
    def write(*values):
        return WRITES[name](cuda(0, 0, 0).to(dtype), cuda(0, 2, 2), cuda(*values).to(dtype))

    assert write(1, 5, 5).tolist() == [1, 0, 5]
    assert (write(1, 4, 5) * 2)[:2].tolist() == [2, 0] and (write(1, 4, 5) > 3).any()
    assert survived() == []
    assert write(1, 4, 5).tolist() == [1, 0, 5]
    assert [each.kind for each in survived()] == ["conflicting-writes"]


def test_any_member_may_stand_for_its_cluster(survived):
    cluster, graph = cuda(0, 0, 1, 1), cuda(7, 7, 8, 8)
    member = cluster.new_empty(2).scatter_(0, cluster, torch.arange(4, device="cuda"))
    assert graph[member].tolist() == [7, 8]


@pytest.fixture
def deterministic_mode():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


def test_deterministic_mode_keeps_the_last_write(survived, deterministic_mode):
    deterministic_mode(True)
    assert cuda(0).scatter_(0, cuda(0, 0), cuda(1, 2)).item() == 2


def gradient(function, *sizes):
    torch.manual_seed(0)
    x = torch.randn(*sizes, device="cuda", requires_grad=True)
    y = function(x)
    y.backward(torch.randn_like(y))
    return x.grad


def upsample(x):
    return F.interpolate(x, scale_factor=4, mode="linear")


def summed(dtype=torch.float32, places=4):
    torch.manual_seed(0)
    terms = torch.randn(256, 8, device="cuda").mul(100).to(dtype)
    return terms.new_zeros(places, 8).index_add_(0, torch.arange(256).cuda() % places, terms)


ATOMIC = {
    "index_add_": summed,
    "upsample_linear1d_backward": lambda: gradient(upsample, 1, 4, 16),
    "scatter_add_": lambda: gradient(lambda x: x.gather(0, torch.arange(999).cuda() % 9), 9),
    "reflection_pad2d_backward": lambda: gradient(lambda x: F.pad(x, [3] * 4, "reflect"), 4, 4, 4),
    "cumsum": lambda: torch.rand(20_000, device="cuda").cumsum(0),
}
REPEATABLE = {
    "integers": lambda: summed(torch.int64),
    "one term each": lambda: summed(places=256),
    "an embedding": lambda: gradient(lambda x: F.embedding(torch.arange(99).cuda() % 2, x), 2, 4),
    "a convolution": lambda: gradient(lambda x: F.conv1d(x, x[:, :, :3]), 4, 4, 16),
    "pooling without overlap": lambda: gradient(lambda x: F.adaptive_avg_pool2d(x, 2), 1, 4, 4),
}


@pytest.mark.parametrize("name", [*ATOMIC, *REPEATABLE])
def test_an_atomic_sum_counts_only_if_repeats_were_asked_for(name, survived, monkeypatch):
    program = (ATOMIC | REPEATABLE)[name]
    torch.manual_seed(0)
    values = program().tolist()
    assert survived() == []
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    torch.manual_seed(0)
    assert program().tolist() == values
    found = [(each.kind, each.message.split()[0].rstrip("_")) for each in survived()]
    assert found == [("not-reproducible", name.rstrip("_"))] * (name in ATOMIC)


@pytest.mark.filterwarnings("ignore:.*does not have a deterministic implementation")
def test_a_gradient_gets_its_forward_line(survived, deterministic_mode):
    deterministic_mode(True, warn_only=True)
    summed().tolist()
    gradient(upsample, 1, 4, 16).tolist()
    [found] = survived()
    assert found.location.source == "y.backward(torch.randn_like(y))"
    assert found.related[0].role == "the forward op"
    assert "F.interpolate" in found.related[0].place.source
