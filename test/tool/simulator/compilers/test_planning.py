"""Compiled code's memory and time follow Inductor's plan, and its values do not."""

import contextlib
import gc

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close

from _devcheck.simulator.compilers.dynamo import planning
from _devcheck.simulator.errors import reporter
from _devcheck.simulator.timing import kernels

pytest.importorskip("triton")
pytestmark = pytest.mark.simulated
aten = torch.ops.aten
MIB = 2**20


def ones(*shape, **options):
    return torch.ones(shape, device="cuda", **options)


def distances(a, b):
    return (a[:, None] - b[None]).abs().sum(-1)


def peak_of(call):
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


@pytest.fixture
def notices(monkeypatch):
    given = []
    monkeypatch.setattr(reporter.current().ledger, "notify", given.append)
    return given


@pytest.fixture
def launched(monkeypatch, notices):
    """What reaches the clock. With a clock, every graph is planned."""

    @contextlib.contextmanager
    def muted():
        calls.muted += 1
        try:
            yield
        finally:
            calls.muted -= 1

    calls = type("Calls", (list,), {"muted": 0})()
    monkeypatch.setattr(kernels, "is_on", lambda: True)
    monkeypatch.setattr(kernels, "muted", muted)
    monkeypatch.setattr(kernels, "fused_kernel", lambda *facts: calls.append(facts))
    monkeypatch.setattr(kernels, "library_call", lambda *facts: calls.append(facts))
    yield calls
    assert not notices


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_fused_kernel_stores_only_its_result(launched, dynamic):
    compiled = torch.compile(distances, dynamic=dynamic)
    for rows in (64, 128):
        a, b = torch.randn(2, rows, 48, device="cuda").unbind()
        assert_close(compiled(a, b), distances(a, b))
        launched.clear()
        assert peak_of(lambda: compiled(a, b)) == 4 * rows * rows  # noqa: B023
        [(_, device, moved, is_reduction, site, instructions)] = launched
        assert 3 <= instructions / (rows * rows * 48) <= 8
        assert (device, moved, is_reduction) == (0, 4 * rows * (rows + 2 * 48), True)
        assert site == (__file__, distances.__code__.co_firstlineno + 1)


def test_what_is_saved_lives_as_long_as_the_autograd_graph(launched):
    compiled = torch.compile(lambda x, w: F.gelu(x @ w).sin().sum())
    x, w = ones(1024, 16), ones(16, 256, requires_grad=True)
    compiled(x, w).backward()
    gc.collect()
    before = torch.cuda.memory_allocated()

    def mebibytes():
        return round((torch.cuda.memory_allocated() - before) / MIB)

    loss = compiled(x, w)
    assert mebibytes() == 1  # the product, from which the rest is computed again
    loss.backward()
    assert mebibytes() == 0
    loss = compiled(x, w)
    del loss
    assert mebibytes() == 0


def test_planning_changes_no_random_number(launched, monkeypatch):
    def dropped():
        torch.compiler.reset()
        torch.manual_seed(0)
        return torch.compile(lambda x: F.dropout(x) + torch.rand_like(x))(ones(64)), ones(
            4
        ).normal_()

    planned = dropped()
    monkeypatch.setattr(planning, "is_wanted", lambda graph: False)
    assert_close(planned, dropped(), rtol=0, atol=0)


def test_a_custom_op_is_timed_in_its_place(launched):
    @torch.library.custom_op("planning::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        launched.append(("doubled", launched.muted))
        return x * 2

    doubled.register_fake(torch.empty_like)
    torch.compile(lambda x: doubled(x @ x).sin())(ones(8, 8))
    (op, _, args, _, results, _), own, (name, *_) = launched
    assert (op, own, name) == (aten.mm.default, ("doubled", 0), "triton_poi_fused_sin")
    assert [each.shape for each in (*args, *results)] == [(8, 8)] * 3


def test_allocating_launches_nothing(launched):
    torch.compile(lambda x: (x.sin(), torch.empty_like(x)))(ones(8))
    assert [name for name, *_ in launched] == ["triton_poi_fused_sin"]


def test_flex_attention_is_timed_as_flash_attention(launched):
    query = ones(1, 2, 128, 16, dtype=torch.float16, requires_grad=True)
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 128, 128)
    torch.compile(flex_attention)(query, query, query, block_mask=mask).sum().backward()
    forward, backward = (call for call in launched if not isinstance(call[0], str))
    assert forward[0] is aten._scaled_dot_product_flash_attention.default
    assert forward[2][4] is True
    assert backward[0] is aten._scaled_dot_product_flash_attention_backward.default


def test_a_capture_reaches_the_clock(launched):
    compiled, x = torch.compile(lambda x: (x @ x).relu()), ones(8, 8)
    compiled(x)
    launched.clear()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compiled(x)
    assert len(launched) == 2
    x.fill_(2)
    graph.replay()
    assert_close(result, 32 * ones(8, 8))


def test_a_graph_that_would_not_fit_op_by_op_is_planned_unasked(finding_of):
    a = ones(256, 256)
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 30 * MIB
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        torch.compile(distances)(a, a + 1)
        too_large = torch.compile(lambda a: (a[:, None] - a).flatten(0, 1) @ a[:, :1])
        finding = finding_of(torch.OutOfMemoryError, lambda: too_large(a))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert finding.location.source.startswith("too_large = ")
    assert "op by op" not in finding.hint


def test_a_graph_without_a_plan_is_counted_op_by_op(monkeypatch, notices):
    monkeypatch.setattr(planning, "is_wanted", lambda graph: True)
    monkeypatch.setattr("torch._inductor.graph.GraphLowering.run", lambda *_: 1 / 0)
    a = ones(64, 64, requires_grad=True)
    assert peak_of(lambda: torch.compile(distances)(a, a).sum().backward()) > MIB
    assert [notice.rpartition(": ")[2] for notice in notices] == [
        "Inductor raised ZeroDivisionError"
    ]
