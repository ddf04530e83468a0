"""inf and NaN that only float16's range causes, and the ways in which programs absorb them."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.simulated


def half(*values):
    return torch.tensor(values, dtype=torch.float16, device="cuda")


def overflowed():
    return half(1, 300, -2).square()


def test_a_finding_names_both_lines_the_weight_and_the_size(survived):
    model = nn.Linear(64, 2, bias=False).cuda()
    nn.init.constant_(model.weight, 20)
    hidden = model.half()(torch.full((1, 64), 100.0, device="cuda").half()).float()
    loss = hidden.mean()
    assert survived() == [] and loss.item() == math.inf
    [found] = survived()
    assert found.message == "mm overflows float16: it would give 1.28e+05, and the most is 65504"
    assert found.location.source.startswith("hidden =")
    assert found.culprit.name == "computed with model.weight"
    [sink] = found.related
    assert (sink.role, sink.place.line) == ("`loss` reaches the host", found.location.line + 2)


def adam_step(**options):
    weight = nn.Parameter(half(1, 1))
    weight.grad = half(0, 1)
    torch.optim.Adam([weight], **options).step()


def overflowing_gradient():
    weight = nn.Parameter(half(0.01))
    (weight * 1000 * 1000).sum().backward()
    assert weight.grad.item() == math.inf
    return weight


def is_skipped():
    loss = overflowed().sum()
    return loss if not loss.isfinite() else None


FAULTY = {
    "in place": (lambda: half(300).mul_(300).item(), "mul_ overflows"),
    "into its input": (lambda: torch.mul(x := half(300), x, out=x).item(), "mul overflows"),
    "foreach": (lambda: torch._foreach_mul([half(1), half(300)], 300)[1].item(), "_foreach_mul"),
    "a cast": (lambda: torch.full((2,), 1e5, device="cuda").half().cpu(), "copy_ overflows"),
    "a sum": (lambda: half(-4e4, -4e4).sum().item(), "sum overflows"),
    "printed": (lambda: str(overflowed()), "pow overflows"),
    "saved": (lambda: torch.save(overflowed(), io.BytesIO()), "pow overflows"),
    "on another GPU": (lambda: overflowed().to("cuda:1").sum().item(), "pow overflows"),
    "a guard": (lambda: (half(0) / (half(0) + 1e-8)).item(), "the guard 1e-08 is 0"),
    "normalize": (lambda: F.normalize(half(0, 0), dim=0).tolist(), "the guard 1e-12 is 0"),
    "a square": (lambda: half(1e-5).square().mean().rsqrt().item(), "pow gave 0 only"),
    "softmax": (lambda: half(0, 30).softmax(0).float().log().tolist(), "_softmax gave 0 only"),
    "Adam": (adam_step, "the guard 1e-08 is 0"),
    "Adam in a loop": (lambda: adam_step(foreach=False), "the guard 1e-08 is 0"),
    "a step": (lambda: torch.optim.SGD([overflowing_gradient()], 1).step(), "mul overflows"),
    "a norm that ends as 0": (lambda: overflowed().mean().rsqrt().item(), "pow overflows"),
    "a token chosen from NaN": (lambda: overflowed().softmax(0).argmax().item(), "pow overflows"),
    "one overflow after another": (
        lambda: (overflowed() * 1000 * 1000)[1].item(),
        "pow overflows",
    ),
    "tested, and used all the same": (
        lambda: (is_skipped().view(1, 1) @ half(1).view(1, 1)).item(),
        "pow overflows",
    ),
    "a row that is all masked": (
        lambda: torch.full((2,), -1e9, device="cuda").half().softmax(0).tolist(),
        "copy_ overflows",
    ),
}


@pytest.mark.parametrize("name", FAULTY)
def test_faulty(name, survived):
    program, words = FAULTY[name]
    program()
    [found] = survived()
    assert found.kind == "half-precision" and words in found.message


def scaled_steps():
    model, scaler = nn.Linear(8, 8).cuda(), torch.amp.GradScaler(init_scale=2.0**24)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(3):
        with torch.autocast("cuda"):
            loss = model(torch.ones(4, 8, device="cuda")).square().mean()
        scaler.scale(loss).backward()
        assert not math.isfinite(model.weight.grad.norm().item())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return model.weight


LEAST = torch.finfo(torch.float16).min
SOUND = {
    "clamped": lambda: overflowed().clamp(max=1000),
    "clamped in place": lambda: overflowed().clamp_(max=1000),
    "sliced": lambda: (overflowed() + 1)[::2],
    "overwritten": lambda: overflowed().index_fill_(0, torch.tensor([1], device="cuda"), 0),
    "masked with an infinity": lambda: overflowed().masked_fill(half(0, 1, 0) > 0, math.inf),
    "replaced": lambda: overflowed().nan_to_num(),
    "tested": is_skipped,
    "a sigmoid by hand": lambda: 1 / (1 + half(20).exp()),
    "stacked masks": lambda: half(0, LEAST) + half(0, LEAST),
    "an infinity of its own": lambda: half(math.inf, 1) * 2,
    "a true zero": lambda: torch.stack([half(0).log(), 1 / half(0), half(0) / half(0)]),
    "a true zero, after other ops": lambda: (half(0, 2) * half(3, 3)).log(),
    "a masked softmax": lambda: half(0, LEAST).softmax(0).log(),
    "a mask beside an underflow": lambda: half(30, 0, LEAST).softmax(0).log()[2:],
    "a constant that stands for infinity": lambda: torch.full((1,), 1e9).cuda().half().rsqrt(),
    "outside the domain": lambda: half(-1).sqrt(),
    "bfloat16": lambda: half(300).bfloat16().square(),
    "a scaler": scaled_steps,
    "a gradient that no step takes": lambda: overflowing_gradient().grad,
}


@pytest.mark.parametrize("name", SOUND)
def test_sound(name, survived):
    assert SOUND[name]().tolist() and survived() == []


def test_following_changes_no_value_no_draw_and_no_memory(survived):
    def run(first):
        torch.manual_seed(0)
        torch.cuda.reset_peak_memory_stats()
        before, norm = torch.cuda.memory_allocated(), nn.BatchNorm1d(1).cuda().half()
        norm(F.dropout(half(first, 1, 2, 3).square(), 0.1).clamp(max=9).view(4, 1))
        peak = torch.cuda.max_memory_allocated() - before
        return norm.running_mean.tolist(), torch.rand(1, device="cuda").item(), peak

    assert run(300) == run(30)


def test_a_replay_is_followed(survived):
    x, graph = half(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * x + 1
    x.fill_(300)
    graph.replay()
    assert y.item() == math.inf
    assert [each.location.source for each in survived()] == ["y = x * x + 1"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_compiled_chains_are_float32_within(dtype, survived, fresh_compiler):
    def norm(x):
        return x * torch.rsqrt((x * x).mean(-1).unsqueeze(-1))

    x = (300 + torch.arange(32, device="cuda")).view(4, 8).to(dtype)
    assert torch.equal(torch.compile(norm)(x), norm(x.float()).to(dtype))


def test_a_view_as_bits_ends_a_compiled_chain(fresh_compiler):
    def exponents(x):
        return (x * 2).view(torch.int16) & 0x7C00

    assert torch.equal(torch.compile(exponents)(half(1, 3)), exponents(half(1, 3)))


def test_what_compiled_code_stores_can_overflow(survived, fresh_compiler):
    def squares(x):
        return (x + 1) * x

    assert torch.compile(squares)(half(300)).item() == math.inf
    assert [each.location.source for each in survived()] == ["return (x + 1) * x"]
