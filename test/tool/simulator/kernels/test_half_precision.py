"""Where CUDA's half-precision kernels keep more digits than the CPU's, or fewer."""

import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.cuda
halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def rows(dtype=torch.long):
    return torch.arange(9000, device="cuda", dtype=dtype) % 2


SUMS = {
    "embedding": (lambda w: F.embedding(rows(), w), (2, 4)),
    "embedding-int32": (lambda w: F.embedding(rows(torch.int32), w), (2, 4)),
    "embedding_bag": (lambda w: F.embedding_bag(rows().view(-1, 2), w), (2, 4)),
    "embedding_bag-int32": (
        lambda w: F.embedding_bag(rows(torch.int32).view(-1, 2), w, mode="sum"),
        (2, 4),
    ),
    "fold": (lambda x: F.fold(x, (48, 48), 24), (1, 576, 625)),
    "adaptive_avg_pool3d": (lambda x: F.adaptive_avg_pool3d(x, 2), (1, 2, 32, 32, 32)),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 21, 1), (1, 2, 64, 64)),
    "max_pool2d": (lambda x: F.max_pool2d(x, 41, 1), (1, 2, 81, 81)),
    "conv2d": (F.conv2d, (300, 4, 8, 8), (4, 4, 3, 3), (4,)),
    "conv_transpose2d": (F.conv_transpose2d, (300, 4, 8, 8), (4, 4, 7, 7)),
    "linear": (F.linear, (32, 48), (16, 48), (16,)),
    "bmm": (torch.bmm, (2, 32, 48), (2, 48, 16)),
}


@halves
@pytest.mark.simulated  # a GPU rounds some partial sums
@pytest.mark.parametrize("name", SUMS)
def test_long_sums_are_rounded_once(name, dtype):
    function, *shapes = SUMS[name]
    torch.manual_seed(0)
    values = [torch.rand(shape).to("cuda", dtype) for shape in shapes]

    def run(dtype):
        inputs = [each.to(dtype).detach().requires_grad_() for each in values]
        result = function(*inputs)
        return result, *torch.autograd.grad(result, inputs, torch.full_like(result, 0.875))

    for ours, exact in zip(run(dtype), run(torch.float32), strict=True):
        torch.testing.assert_close(ours, exact.to(dtype), rtol=2 * torch.finfo(dtype).eps, atol=0)


def test_a_product_may_pass_through_numbers_that_float16_cannot_hold():
    x = torch.tensor([[1e3, 1e3, 1e-3, 1e-3]], device="cuda").half()
    assert x.prod().item() == x.prod(1).item() == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: x - 70000, -10000),
        (lambda x: 70000 - x, 10000),
        (lambda x: x.add_(-7e4), -10000),
        (lambda x: torch.add(x * 0, x, alpha=1e-8), 6e-4),
        (lambda x: torch.sub(x, x * 1e-5, alpha=1e5, out=x), 0),
        (lambda x: torch.tensor(1e5) * (x * 1e-5), 6e4),
        (lambda x: torch.tensor(1.2e5) / x, 2),
        (lambda x: torch._foreach_add([x * 0], [x], alpha=1e-8)[0], 6e-4),
        (lambda x: torch._foreach_sub([x], [7e4])[0], -10000),
        (lambda x: x.clamp(min=-1e9, max=100), 100),
        (lambda x: x.clamp_max_(1e9), 6e4),
        (lambda x: F.hardtanh(x, -1e9, 1e9), 6e4),
        (lambda x: torch._foreach_clamp_min([x], -1e9)[0], 6e4),
    ],
)
def test_a_number_from_the_host_stays_float32(call, expected):
    result = call(torch.full((2,), 6e4, device="cuda", dtype=torch.float16))
    assert result.dtype == torch.float16
    assert result.tolist() == pytest.approx([expected] * 2, rel=1e-3, abs=0 if expected else 32)


def test_a_number_on_the_device_is_loaded_in_half_precision():
    x, count = torch.full((2,), 0.5, device="cuda").half(), torch.tensor(100_000)
    assert (x * count).isfinite().all() and (x / count).all()
    assert (x * count.cuda()).isinf().all() and not (x / count.cuda()).any()


def overflowing_calls(x, number):
    return [
        lambda: torch.where(x > 0, x, number),
        lambda: x.new_full((), number),
        lambda: x.fill_(torch.tensor(number)),
        lambda: F.threshold(x, number, 0),
    ]


@halves
def test_a_number_beyond_the_dtypes_range_is_refused(dtype):
    x = torch.ones(2, device="cuda", dtype=dtype)
    for call in overflowing_calls(x, torch.finfo(torch.float32).min):
        with pytest.raises(RuntimeError, match="without overflow"):
            call()
    for number in (torch.finfo(dtype).min, -torch.inf):
        for call in overflowing_calls(x, number):
            call()


def test_computing_in_float32_keeps_the_checks_the_strides_and_the_version():
    x = torch.ones(2, 3, 4, 4, device="cuda").half().to(memory_format=torch.channels_last)
    expanded = x[0, 0, 0, 0].clone().expand(x.shape)
    assert torch.add(expanded, x, alpha=0.1).stride() == x.stride()
    with pytest.raises(RuntimeError, match="more than one element"):
        expanded.add_(x, alpha=0.1)
    line = x.flatten()
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        line[1:].add_(line[:-1], alpha=0.1)
    x.add_(x, alpha=0.1)
    torch._foreach_add_([x], 0.1)
    assert x._version == 2


@pytest.mark.simulated
def test_the_finding_says_that_the_number_is_at_fault(finding_of):
    x = torch.ones(2, device="cuda").half()
    finding = finding_of(RuntimeError, torch.where, x > 0, x, -1e9)
    assert "a number that float16 cannot hold" in finding.message and "finfo" in finding.hint


def test_inductor_keeps_operands_in_float32():
    @torch.compile
    def scaled(x, scale):
        return x * scale, F.threshold(x, -1e9, 0)

    x = torch.full((2,), 0.25, device="cuda").half()
    product, kept = scaled(x, torch.tensor(2.0**17, device="cuda"))
    assert product.dtype == torch.float16 and product.tolist() == [2**15] * 2
    assert torch.equal(kept, x)


def test_other_dtypes_take_and_refuse_numbers_as_cuda_does():
    x = torch.ones(2, device="cuda")
    for call in (lambda: x**1e300, lambda: torch.arange(0, 2, 1e300, device="cuda")):
        with pytest.raises(RuntimeError, match="type float without overflow"):
            call()
    assert (x.double() ** 1e300).tolist() == (x**torch.inf).tolist() == [1, 1]
    small = x.char()
    wrapped = [1 + 300 - 256] * 2
    assert small.addcmul(small, small, value=300).tolist() == wrapped
    assert torch._foreach_addcmul([small], [small], [small], 300)[0].tolist() == wrapped


@halves
@pytest.mark.simulated
def test_thin_and_in_place_products_are_rounded_once(dtype):
    left, right = (torch.rand(shape).to("cuda", dtype) for shape in [(2, 600), (600, 8)])
    exact = (left.float() @ right.float()).to(dtype)
    tolerances = {"rtol": torch.finfo(dtype).eps, "atol": 0}
    torch.testing.assert_close(left @ right, exact, **tolerances)
    torch.testing.assert_close(torch.zeros_like(exact).addmm_(left, right), exact, **tolerances)
