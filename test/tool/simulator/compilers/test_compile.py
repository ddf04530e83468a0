"""torch.compile really traces, and its graphs run on the simulated devices."""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from support import RUN
from torch import nn
from torch._dynamo import exc
from torch._inductor.exc import InductorError
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from _devcheck.simulator import native
from _devcheck.simulator.compilers import flex

pytestmark = pytest.mark.simulated


def ones(*shape, **options):
    return torch.ones(shape, **{"device": "cuda", **options})


def sources(finding):
    return [place.source for place in (finding.location, *(r.place for r in finding.related))]


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"mode": "reduce-overhead"}], ids=str)
def test_training_matches_eager(options):
    torch.manual_seed(0)
    eager = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True).cuda()
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, fullgraph=True, **options)
    assert compiled._orig_mod is model
    for length in (4, 4, 4, 6):
        x = torch.randn(2, length, 16, device="cuda")
        for each in (eager, compiled):
            each.zero_grad()
            each(x).sin().sum().backward()
        assert_close([p.grad for p in model.parameters()], [p.grad for p in eager.parameters()])


def test_a_checkpoint_draws_its_dropout_mask_again():
    def dropped(x):
        return checkpoint(lambda x: F.dropout(x * x), x, use_reentrant=False)

    compiled, masks = torch.compile(dropped, fullgraph=True), []
    for _ in range(2):
        x = ones(64, requires_grad=True)
        masks.append(compiled(x))
        masks[-1].sum().backward()
        assert_close(x.grad, 2 * masks[-1])
    assert not torch.equal(*masks)


def test_autocast_streams_and_questions_about_the_device_trace_whole():
    def step(x):
        with torch.autocast("cuda", torch.bfloat16), torch.cuda.device(0):
            y = x @ x
        if torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0):
            y = y + torch.cuda.get_device_properties(x.device).major
        with torch.cuda.stream(torch.cuda.current_stream()):
            return y.to(torch.cuda.current_device()).cpu().cuda()

    assert_close(torch.compile(step, fullgraph=True)(ones(2, 2)), step(ones(2, 2)))


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"lr": torch.tensor(0.1)}], ids=str)
def test_a_compiled_optimizer(options):
    weights = [nn.Parameter(ones(3)) for _ in range(2)]
    eager, traced = (torch.optim.AdamW([each], **{"lr": 0.1, **options}) for each in weights)
    torch._dynamo.utils.counters.clear()
    step = torch.compile(lambda: traced.step())
    for _ in range(3):
        for each in weights:
            each.grad = each.detach().sin()
        eager.step()
        step()
    assert_close(*weights)
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"]


def test_flex_attention():
    q = torch.randn(1, 2, 128, 16, device="cuda", requires_grad=True)
    slopes = torch.tensor([0.1, 0.2], device="cuda")
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 128, 128)
    out = torch.compile(flex_attention)(q, q, q, lambda s, b, h, i, j: s + slopes[h] * j, mask)
    bias = slopes[:, None, None] * torch.arange(128, device="cuda")
    bias = bias + torch.full((128, 128), -torch.inf, device="cuda").triu(1)
    expected = F.scaled_dot_product_attention(q, q, q, bias[None])
    results = [(each, torch.autograd.grad(each.sin().sum(), q)) for each in (out, expected)]
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_flex_attention_is_one_step_of_a_cuda_graph_which_so_keeps_no_scores():
    q = torch.randn(1, 2, 128, 16, device="cuda", requires_grad=True)
    documents, attend = ones(128, dtype=torch.long), torch.compile(flex_attention)
    mask = create_block_mask(
        lambda b, h, i, j: (i >= j) & (documents[i] == documents[j]), None, None, 128, 128
    )

    def step():
        out = attend(q, q, q, block_mask=mask)
        return out.detach(), *torch.autograd.grad(out.square().sum(), q)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step()
    q.data.normal_()
    documents[64:] = 2
    written = []
    observation = native.Observation(lambda _: None, lambda it: written.extend(it.writes), False)
    graph.replay()
    observation.end()
    assert max(each.storage.nbytes() for each in written) == q.nbytes
    assert_close(results, step())


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(("of_query", "of_value"), [(8, 16), (16, 15)])
def test_only_inductor_refuses_a_small_head(finding_of, of_query, of_value):
    def attend(q, v):
        return flex_attention(q, q, v)

    q, v = ones(1, 1, 4, of_query), ones(1, 1, 4, of_value)
    words = f"must be at least 16 but got E={of_query} and Ev={of_value}"
    finding = finding_of(InductorError, torch.compile(attend), q, v, match=words)
    assert finding.kind == "unsupported-call"
    assert sources(finding)[0] == "return flex_attention(q, q, v)"
    assert_close(torch.compile(attend)(q.cpu(), v.cpu()), v.cpu())
    assert_close(torch.compile(attend, backend="cudagraphs")(q, v), v)
    assert_close(attend(q, v), v)


def test_flex_attention_indexes_a_learnt_bias_once(finding_of):
    q, bias = ones(1, 1, 4, 16, requires_grad=True), ones(4, requires_grad=True)

    def train(first, second):
        def add(score, b, h, i, j):
            return score + first[i] * second[j]

        torch.compile(flex_attention)(q, q, q, add).sum().backward()

    finding = finding_of(InductorError, train, bias, bias, match="multiple indexing operations")
    assert "clone" in finding.hint
    train(bias, bias.clone())
    assert bias.grad.isfinite().all()


def test_flex_attention_by_parts_is_the_whole_and_its_scores_are_not_counted(monkeypatch):
    q = torch.randn(2, 200, 4, 16, device="cuda").transpose(1, 2).requires_grad_()
    kv = torch.randn(1, 2, 256, 16, device="cuda", requires_grad=True)
    gains = torch.rand(200, device="cuda", requires_grad=True)
    mask = create_block_mask(lambda b, h, i, j: i + b > j, 2, None, 200, 256)

    @torch.compile
    def attend():
        options = {"enable_gqa": True, "return_lse": True}
        return flex_attention(q, kv, kv, lambda s, b, h, i, j: s * gains[i], mask, **options)

    def results_and_peak(most_scores):
        monkeypatch.setattr(flex, "MOST_SCORES", most_scores)
        gc.collect()  # or earlier tests' tensors may be freed meanwhile
        torch.cuda.reset_peak_memory_stats()
        before, (out, sums) = torch.cuda.memory_allocated(), attend()
        grads = torch.autograd.grad(out.sin().sum() + sums[:, :, 1:].sum(), (q, kv, gains))
        return (out, sums, *grads), torch.cuda.max_memory_allocated() - before

    (whole, high), (parts, low) = map(results_and_peak, (2**30, 8 * 256 * 30))
    assert_close(parts, whole, atol=1e-4, rtol=1e-4, check_stride=True)
    assert low == high < 2 * 4 * 200 * 256 * 4 / 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.lerp(x, torch.tensor(3.0), torch.tensor(0.5)),
        lambda x: x.clamp(torch.tensor(2.0), torch.tensor(3.0)),
        lambda x: torch.from_numpy(x.numpy() * 2),
        lambda x: F.group_norm(x.bfloat16()[None], 1, x, x * 2)[0],
        lambda x: x.to(torch.uint32) + x.to(torch.uint32),
    ],
    ids=["lerp", "clamp", "numpy", "mixed dtypes", "unsigned"],
)
def test_what_only_inductor_accepts(function):
    with pytest.raises((RuntimeError, TypeError)):
        function(ones(2))
    assert torch.compile(function, fullgraph=True)(ones(2)).tolist() == [2, 2]


def test_a_graph_break_is_an_error_only_under_fullgraph(finding_of):
    def branching(x):
        return x + 1 if x.sum() > 0 else x

    assert torch.compile(branching)(ones(1)) == 2
    torch.compiler.reset()
    finding = finding_of(exc.Unsupported, lambda: torch.compile(branching, fullgraph=True)(ones(1)))
    assert finding.kind == "graph-break" and "branching" in finding.message
    assert "x.sum() > 0" in sources(finding)[0] and "fullgraph=True" in sources(finding)[1]


def test_the_recompile_limit(finding_of):
    @torch.compile(fullgraph=True, dynamic=False)
    def double(x):
        return x * 2

    with torch._dynamo.config.patch(recompile_limit=2):
        double(ones(1))
        double(ones(2))
        finding = finding_of(exc.FailOnRecompileLimitHit, lambda: double(ones(3)))
    assert finding.kind == "recompile-limit" and "size mismatch" in finding.message
    assert "double(ones(3))" in sources(finding)[0] and sources(finding)[-1] == "double(ones(2))"


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.ones(2)

    def forward(self, x):
        return x * self.scale.sqrt()


def test_a_mismatch_while_tracing_has_its_line_and_culprit(finding_of):
    model = torch.compile(Scaled().cuda())
    finding = finding_of(RuntimeError, lambda: model(ones(2)))
    assert finding.kind == "device-mismatch" and "register_buffer" in finding.hint
    assert "x * self.scale" in sources(finding)[0] and "model(ones(2))" in sources(finding)[1]
    assert finding.culprit.born.source == "self.scale = torch.ones(2)"


def test_a_culprit_that_the_graph_makes(finding_of):
    @torch.compile(fullgraph=True)
    def shifted(x):
        steps = torch.arange(2)
        return x + steps

    finding = finding_of(RuntimeError, shifted, ones(2))
    assert finding.culprit.born.source == "steps = torch.arange(2)" and "device=" in finding.hint


def test_a_refusal_in_a_running_graph_has_its_line(finding_of):
    @torch.compile(fullgraph=True)
    def squared(x):
        y = x + 1
        return y @ y

    finding = finding_of(RuntimeError, lambda: squared(ones(32, 32, dtype=torch.long)))
    assert finding.kind == "unsupported-dtype"
    assert sources(finding)[0] == "return y @ y" and "squared(ones(" in sources(finding)[1]


def test_export(finding_of):
    class Positions(nn.Module):
        def forward(self, x):
            return x + torch.arange(2, device=x.device)

    assert torch.export.export(Positions(), (ones(2),)).module()(ones(2)).tolist() == [1, 2]
    served = torch.export.export(Positions(), (torch.ones(2),)).module().cuda()
    finding = finding_of(RuntimeError, served, ones(2))
    assert "torch.arange" in finding.culprit.born.source and "move_to_device_pass" in finding.hint


@torch.library.custom_op("devcheck_test::packed", mutates_args=())
def packed(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.sum(), x.contiguous() * 2


@torch.library.custom_op("devcheck_test::counted", mutates_args=["calls"])
def counted(x: torch.Tensor, calls: torch.Tensor) -> torch.Tensor:
    calls += 1
    return x.contiguous() * 2


packed.register_fake(lambda x: (x.new_empty(()), torch.empty_like(x)))
counted.register_fake(lambda x, calls: torch.empty_like(x))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("call", [lambda x: packed(x)[1], lambda x: counted(x, ones(1))])
def test_a_fake_kernel_with_wrong_strides(finding_of, call, dynamic):
    compiled = torch.compile(lambda x: call(x + 1) + 1, fullgraph=True, dynamic=dynamic)
    assert (compiled(ones(2, 3)) == 5).all()
    finding = finding_of(AssertionError, compiled, ones(2, 3).T, match="expected size 3==3, stride")
    assert finding.kind == "fake-mismatch"
    assert finding.message.endswith("returned strides (2, 1), and its fake kernel promised (1, 3)")


def overhead(function):
    return torch.compile(function, mode="reduce-overhead")


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_an_output_dies_with_its_views_at_the_next_call(finding_of, earlier_calls):
    embed = overhead(lambda x: x + 1)
    for _ in range(earlier_calls):
        embed(ones(2))
    view = embed(ones(2))[:1]
    copied = view.clone()
    later = embed(ones(2) * 2)
    finding = finding_of(RuntimeError, lambda: view + 1, match="overwritten by a subsequent run")
    assert finding.kind == "overwritten-output" and (copied, later[0]) == (2, 3)
    assert sources(finding)[1:] == ["view = embed(ones(2))[:1]", "later = embed(ones(2) * 2)"]


def test_outputs_live_until_their_backward_pass_unless_a_step_is_marked():
    step, weight = overhead(lambda w: w.sin()), ones(2, requires_grad=True)
    first, second = step(weight), step(weight)
    (first + second).sum().backward()
    third = step(weight)
    torch.compiler.cudagraph_mark_step_begin()
    step(weight)
    for dead in (first, third):
        with pytest.raises(RuntimeError, match="overwritten"):
            dead.clone()


def test_an_output_dies_at_the_next_call_after_its_backward_pass():
    step, weight = overhead(lambda w: w.sin()), ones(2, requires_grad=True)
    (first := step(weight)).sum().backward()
    step(weight).sum().backward()
    with pytest.raises(RuntimeError, match="overwritten"):
        first.clone()


@pytest.mark.parametrize(
    "function",
    [lambda x: x.add_(0) + 1, lambda x: (x.cpu() + 1).cuda(), lambda x: (x[:2], x * 2)[0]],
    ids=["changes its input", "uses the CPU", "returns a view"],
)
def test_nothing_is_overwritten_that_a_cuda_graph_might_not_own(function):
    compiled = overhead(function)
    first, second = compiled(ones(2)), compiled(ones(2))
    assert torch.equal(first, second)


def test_what_needs_generated_code_is_not_simulated(finding_of):
    from torch._inductor.compile_fx import compile_fx_inner

    exported = torch.export.export(nn.ReLU(), (ones(2),))
    calls = {
        "AOTInductor": lambda: torch._inductor.aoti_compile_and_package(exported),
        "code generator": lambda: compile_fx_inner(exported.graph_module, [ones(2)]),
        "saving compiled code": torch._functorch.config.patch(bundled_autograd_cache=True)(
            lambda: torch.compile(lambda x: x + 1)(ones(2))
        ),
    }
    for words, call in calls.items():
        assert finding_of(Exception, call, match=words).kind == "not-simulated"


def test_keep_going_gets_past_each_mismatch(sh):
    source = """
        @torch.compile(fullgraph=True)
        def step(x, total):
            y = x + torch.arange(2)
            total += y
            return torch.cat([y, torch.ones(1), torch.ones(1)])
        total = torch.zeros(2)
        print(step(torch.ones(2, device="cuda"), total).tolist(), total.tolist())
    """
    done = sh(f"{RUN} --keep-going s.py", source)
    assert (done.returncode, done.stdout) == (1, "[1.0, 2.0, 1.0, 1.0] [1.0, 2.0]\n"), done.stderr
    assert done.lines == [4, 5, 6]


def test_with_tracing_off_the_run_says_what_went_unchecked(sh):
    source = "print(torch.compile(lambda x: bool(x), fullgraph=True)(torch.ones(1).cuda()))"
    done = sh(f"{RUN} --compile-eagerly s.py", source)
    assert (done.returncode, done.stdout, done.kinds) == (0, "True\n", ["unchecked"])
    assert "graph breaks" in done.findings[0]["message"]


def add_to_rows(x):
    x[:2].add_(1)


def add_to_a_corner(x):
    before = x[:2].sum()
    x[1, 1:].mul_(before)
    return before


def shift(x):
    x[0, 1:] = x[0, :-1].clone()


@pytest.mark.parametrize("write", [add_to_rows, add_to_a_corner, shift])
@pytest.mark.parametrize("row", [3, None], ids=["apart", "overlapping"])
def test_a_write_to_a_slice_of_an_input_races_only_there(write, row, survived):
    expected = torch.arange(16.0).view(4, 4)
    x, compiled = expected.cuda(), torch.compile(write, fullgraph=True)
    compiled(x)
    write(expected)
    assert torch.equal(x.cpu(), expected)
    with torch.cuda.stream(torch.cuda.Stream()):
        x[row].fill_(7)
    compiled(x)
    assert {each.kind for each in survived()} == (set() if row else {"stream-race"})
