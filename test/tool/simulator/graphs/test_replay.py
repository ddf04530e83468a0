"""A capture changes nothing, and a replay does what the captured calls would have done."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch.utils.flop_counter
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = [pytest.mark.simulated, pytest.mark.usefixtures("survived")]


def capture(work, **options):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options):
        result = work()
    return graph, result


def ones(*sizes, **options):
    return torch.ones(*sizes, device="cuda", **options)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


MODELS = {
    "dropout": lambda: nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(4), nn.Dropout()),
    "attention": lambda: nn.TransformerEncoderLayer(8, 1, 8, batch_first=True),
    "convolution": lambda: nn.Sequential(nn.Conv1d(4, 4, 3), nn.MaxPool1d(2), nn.RReLU()),
    "checkpoint": lambda: Checkpointed(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8)),
    "recurrent": lambda: Recurrent(8, 8),
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_graphed_training_step_equals_the_eager_one(make, fused):
    original, batches = make().cuda(), torch.randn(5, 3, 4, 8, device="cuda")

    def train(is_graphed):
        model, x = copy.deepcopy(original), batches[0].clone()
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, capturable=True, fused=fused)

        def step():
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        torch.manual_seed(1)
        step()
        graph, loss = capture(step) if is_graphed else (None, None)
        losses = []
        for batch in batches[1:]:
            x.copy_(batch)
            losses.append((graph.replay() or loss if graph else step()).item())
        return losses, model.state_dict(), torch.cuda.get_rng_state()

    tolerance = 1e-4 * (make is MODELS["recurrent"])  # its backward is replayed cell by cell
    torch.testing.assert_close(train(True), train(False), rtol=tolerance, atol=tolerance)


@pytest.mark.filterwarnings("ignore:The AccumulateGrad")
def test_make_graphed_callables():
    plain = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2))).cuda()
    samples = (ones(2, 4),), (ones(2, 4, requires_grad=True),)
    graphed = nn.Sequential(
        *torch.cuda.make_graphed_callables(tuple(copy.deepcopy(plain)), samples)
    )
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (plain, graphed)]
    for x in torch.randn(3, 2, 4, device="cuda"):
        for model, optimizer in zip((plain, graphed), optimizers, strict=True):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
    torch.testing.assert_close(graphed.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_capture_changes_no_memory_and_leaves_no_results():
    x, norm, host = ones(3, 2), nn.BatchNorm1d(2).cuda(), torch.zeros(3, 2, pin_memory=True)
    state = torch.cuda.get_rng_state()

    def work():
        host.copy_(x.mul_(2), non_blocking=True)
        norm(x)
        return x + torch.rand_like(x)

    graph, result = capture(work)
    assert (x == 1).all() and not (host.any() or norm.running_mean.any() or result.any())
    assert torch.equal(torch.cuda.get_rng_state(), state)
    graph.replay()
    assert (x == 2).all() and (host == 2).all() and norm.running_mean.all() and (result >= 2).all()


def test_inputs_may_hold_anything_during_the_capture(finding_of):
    table, index = torch.eye(3, device="cuda"), ones(2, dtype=torch.long) * 99
    graph, rows = capture(lambda: (table[index], index // (index - 99)))
    index.copy_(torch.tensor([2, 0]))
    graph.replay()
    assert rows[0].argmax(1).tolist() == [2, 0]
    with pytest.raises(RuntimeError, match="must match"):
        capture(lambda: (table + 1, table + ones(2)))


def test_scalars_shapes_and_memory_are_frozen_and_pinned_memory_is_not():
    x, number, pinned = ones(2, 1), torch.tensor(2.0), torch.ones(1).pin_memory()
    kept = x.detach()
    graph, result = capture(lambda: x * number + pinned.cuda(non_blocking=True))
    number.fill_(100)
    pinned.fill_(5)
    x.data = ones(7) * 100
    kept.fill_(3)
    graph.replay()
    assert result.tolist() == [[11], [11]]


@pytest.mark.parametrize(("rate", "moved"), [(lambda: 1.0, -2), (lambda: ones(()), -11)])
def test_a_learning_rate_is_frozen_unless_it_is_a_cuda_tensor(rate, moved):
    weight = nn.Parameter(ones(1) * 0)
    weight.grad = ones(1)
    optimizer = torch.optim.Adam([weight], rate(), capturable=True)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 10)
    optimizer.step()
    graph, _ = capture(optimizer.step)
    scheduler.step()
    graph.replay()
    assert weight.item() == pytest.approx(moved, rel=1e-3)


def test_a_replay_overwrites_its_output_and_what_shares_its_pool():
    x = ones(2)
    first, sum_of = capture(lambda: (x * 2 + 1).sum())
    second, shared = capture(lambda: x * 10, pool=first.pool())
    third, apart = capture(lambda: x * 10)
    for graph in (first, second, third):
        graph.replay()
    assert (sum_of.item(), shared.tolist(), apart.tolist()) == (6, [10, 10], [10, 10])
    x.fill_(2)
    first.replay()
    assert (sum_of.item(), shared.tolist(), apart.tolist()) == (10, [4, 4], [10, 10])


@pytest.mark.parametrize("make", [torch.clone, torch.ones_like, lambda x: x.half().float()])
def test_a_pool_also_reuses_memory_that_began_empty(make):
    x = ones(2)
    first, _ = capture(lambda: make(x).sum())
    second, shared = capture(lambda: make(x).mul_(10), pool=first.pool())
    second.replay()
    assert shared.tolist() == [10, 10]
    first.replay()
    assert shared.tolist() == [1, 1]


@pytest.mark.linux  # without malloc_trim(), glibc keeps what was freed
def test_a_long_capture_holds_only_what_its_pool_does():
    def resident_gib():
        return pytest.importorskip("psutil").Process().memory_info().rss / 2**30

    x, before = ones(2**22), resident_gib()
    _kept = capture(lambda: [(x + 1).clone().sum() for _ in range(100)])
    assert resident_gib() - before < 1  # of 3 GiB of results


def test_a_replay_keeps_the_settings_of_its_capture():
    x, at = torch.tensor([1000, 1001], device="cuda"), torch.tensor([0], device="cuda")
    graph, thirds = capture(lambda: (x / 3).put_(at, ones(1)))
    torch.set_default_dtype(torch.bfloat16)
    torch.use_deterministic_algorithms(True)
    try:
        graph.replay()
        assert torch.get_default_dtype() == torch.bfloat16
        assert torch.are_deterministic_algorithms_enabled()
    finally:
        torch.set_default_dtype(torch.float32)
        torch.use_deterministic_algorithms(False)
    assert thirds.tolist() == pytest.approx([1, 1001 / 3])


def test_counts_and_offsets_need_not_be_filled_in_before_the_capture():
    x, counts = torch.arange(2.0, device="cuda"), torch.zeros(2, dtype=torch.int32, device="cuda")
    graph, repeated = capture(lambda: x.repeat_interleave(counts, 0, output_size=5))
    counts.copy_(torch.tensor([2, 3]))
    graph.replay()
    assert repeated.tolist() == [0, 0, 1, 1, 1]

    q = torch.randn(3, 2, 8, device="cuda").half()
    edges = torch.zeros(3, dtype=torch.int32, device="cuda")
    flash = torch.ops.aten._flash_attention_forward
    graph, results = capture(attend := lambda: flash(q, q, q, edges, edges, 3, 3, 0, True, False))
    edges.copy_(torch.tensor([0, 1, 3]))
    graph.replay()
    torch.testing.assert_close(results[:2], attend()[:2])


def test_a_generator_of_its_own_gives_new_numbers_at_each_replay():
    generator, twin = (torch.Generator("cuda").manual_seed(5) for _ in "ab")
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        noise = torch.rand(3, device="cuda", generator=generator)
    for _ in range(2):
        graph.replay()
        assert torch.equal(noise, torch.rand(3, device="cuda", generator=twin))


@pytest.mark.parametrize("how", ["del", "resize", "other graph"])
def test_a_freed_input_is_a_finding(survived, how):
    source, x = capture(lambda: ones(2)) if how == "other graph" else (None, ones(2))
    before = torch.cuda.memory_allocated()
    graph, _ = capture(x.zero_)
    x.untyped_storage().resize_(0) if how == "resize" else None
    del x, _
    assert torch.cuda.memory_allocated() == before - 512
    if source:
        graph.replay()  # the other graph's pool still has it
        assert survived() == []
        source.reset()
    neighbour = ones(2)
    graph.replay()
    [finding] = survived()
    assert finding.kind == "freed-graph-input" and "zero_ writes" in finding.message
    assert [each.role for each in finding.related] == ["captured here", "freed here"]
    assert neighbour.tolist() == [1, 1]


def test_pools_by_handle_and_as_objects_keep_freed_memory_valid():
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        x = ones(2)
    graph, doubled = capture(x.double, pool=(handle := torch.cuda.graph_pool_handle()))
    del x
    graph.replay()
    assert graph.pool() == handle != pool.id and doubled.tolist() == [1, 1]


@pytest.mark.parametrize("waits", [True, False])
def test_the_branches_of_a_graph_race_as_streams_do(survived, waits):
    x, side = ones(2), torch.cuda.Stream()

    def work():
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.mul_(3)
        if waits:
            main.wait_stream(side)
        result = x + 1
        main.wait_stream(side)
        return result

    graph, result = capture(work)
    graph.replay()
    places = [[place.source for place in race.places[-3:]] for race in survived()]
    assert places == [["result = x + 1", "graph.replay()", "x.mul_(3)"]] * (not waits)
    assert result.tolist() == [4, 4]


def test_a_replay_races_with_another_stream_unless_an_external_event_orders_it(survived):
    x, side, done = ones(2), torch.cuda.Stream(), torch.cuda.Event(external=True)
    graph, _ = capture(lambda: (x.mul_(2), done.record()))
    for waits in (True, False):
        graph.replay()
        with torch.cuda.stream(side):
            done.wait() if waits else None
            x.tolist()
        assert [race.kind for race in survived()] == ["stream-race"] * (not waits)


def test_no_mode_sees_into_a_replay_and_no_version_changes():
    x = ones(2, 2)
    with torch.inference_mode():
        graph, product = capture(lambda: F.linear(x, x.add_(1)))
    version, counter = x._version, torch.utils.flop_counter.FlopCounterMode(display=False)
    with counter, torch.autocast("cuda"):
        graph.replay()
    assert (counter.get_total_flops(), x._version, product[0, 0].item()) == (0, version, 8)


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="this torch has no such class")
def test_the_device_generic_graph():
    x = ones(2)
    with torch.Stream(), (graph := torch.accelerator.Graph()):
        assert torch.cuda.is_current_stream_capturing()
        x.add_(1)
    graph.replay()
    graph.replay()
    assert x.tolist() == [3, 3]
