"""A kernel gives what PyTorch gives. These hold on a real GPU too."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

triton = pytest.importorskip("triton", reason="CPU wheels come without Triton")
import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402

pytestmark = pytest.mark.cuda
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]


def sample(*shape, dtype=torch.float32, seed=0):
    drawn = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return (drawn if dtype.is_floating_point else (drawn * 40).long()).to("cuda", dtype)


@triton.jit
def apply_kernel(x, y, out, count, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a, b = tl.load(x + at, at < count), tl.load(y + at, at < count, other=1)
    tl.store(out + at, FUNCTION(a, b), at < count)


def apply(function, x, y, dtype=None):
    out = torch.empty_like(x, dtype=dtype)
    apply_kernel[(triton.cdiv(len(x), 32),)](x, y, out, len(x), function, 32)
    return out


@triton.jit
def first(a, b):
    return a


@triton.jit
def mixed(a, b):
    return tl.where(a > b, a - b, a * b)


@triton.jit
def divided(a, b):
    return a // b + a % b


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_arithmetic_is_exact_in_every_dtype(dtype):
    x, y = sample(100, dtype=dtype), sample(100, dtype=dtype, seed=1)
    assert torch.equal(apply(mixed, x, y), torch.where(x > y, x - y, x * y))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_divide_towards_zero(dtype):
    x, y = sample(100, dtype=dtype), sample(100, dtype=dtype, seed=1) | 3
    assert torch.equal(apply(divided, x, y), x.div(y, rounding_mode="trunc") + x.fmod(y))


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float8_e5m2, torch.int32], ids=str
)
def test_casts_round_as_pytorchs(dtype):
    x = sample(500) * 100
    narrow = apply(first, x, x, dtype)
    assert torch.equal(narrow.float(), x.to(dtype).float())
    assert torch.equal(apply(first, narrow, x, torch.float32), narrow.float())


@triton.jit
def special(a, b):
    return libdevice.tanh(a) + libdevice.pow(tl.abs(a), b) + tl.erf(b) + tl.sigmoid(a)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_libdevice_and_the_standard_library(dtype):
    x, y = sample(100, dtype=dtype), sample(100, dtype=dtype, seed=1)
    assert_close(apply(special, x, y), x.tanh() + x.abs() ** y + y.erf() + x.sigmoid())


@triton.jit
def gelu(a, b):
    x = a.to(tl.float32)
    return 0.5 * x * (1 + libdevice.tanh(0.7978845608028654 * (x + 0.044715 * (x * x * x))))


def test_a_gelu_kernel_equals_pytorchs_into_the_tail():
    x = torch.arange(-6, -4, 1 / 32, device="cuda").bfloat16()
    assert torch.equal(apply(gelu, x, x), F.gelu(x, approximate="tanh"))


@triton.jit
def multiply(a, b):
    return a * b


@triton.jit
def along_rows(x, out, WIDTH: tl.constexpr):
    at = tl.arange(0, 4)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    block, size = tl.load(x + at), 4 * WIDTH
    tl.store(out + at, tl.cumsum(block, 1, reverse=True))
    tl.store(out + size + at, tl.sort(block, 1))
    tl.store(out + 2 * size + at, tl.associative_scan(block, 1, multiply))
    tl.store(
        out + 3 * size + at, tl.argmax(block, 1)[:, None] + tl.reduce(block, 1, multiply)[:, None]
    )


def test_reductions_and_scans():
    x, out = sample(4, 8), torch.empty(4, 4, 8, device="cuda")
    along_rows[(1,)](x, out, 8)
    last = (x.argmax(1) + x.prod(1))[:, None].expand(4, 8)
    assert_close(out, torch.stack([x.flip(1).cumsum(1).flip(1), x.sort(1)[0], x.cumprod(1), last]))


@triton.jit
def matmul(a, b, c, depth, scale, TILE: tl.constexpr):
    rows, columns = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, TILE):
        left = tl.load(a + rows * depth + start + columns, start + columns < depth, 0)
        right = tl.load(b + (start + rows) * TILE + columns, start + rows < depth, 0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + rows * TILE + columns, total * scale.to(tl.float32))


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_a_loop_with_run_time_bounds_and_a_float_argument(dtype):
    a, b = sample(16, 40, dtype=dtype), sample(40, 16, dtype=dtype, seed=1)
    c = torch.empty(16, 16, device="cuda")
    matmul[(1,)](a, b, c, 40, 0.5, 16)
    assert_close(c, a.float() @ b.float() / 2, atol=1e-4, rtol=1e-4)


@triton.jit
def collatz(x, steps):
    n, count = tl.load(x + tl.program_id(0)), 0
    if n < 1:
        return
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1
    tl.store(steps + tl.program_id(0), count)


def test_each_program_takes_its_own_branches():
    x = torch.tensor([6, 0, 27, 1, 7], device="cuda")
    steps = torch.full_like(x, -1)
    collatz[(5,)](x, steps)
    assert steps.tolist() == [8, -1, 111, 0, 16]


@triton.jit
def scatter(values, bins, totals, largest):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    value, target = tl.load(values + at), tl.load(bins + at)
    tl.atomic_add(totals + target, value)
    tl.atomic_max(largest + target, value)


def test_lanes_that_meet_in_an_atomic_all_count():
    values, bins = sample(64), sample(64, dtype=torch.int64) % 3
    totals, largest = torch.zeros(3, device="cuda"), torch.full((3,), -9.0, device="cuda")
    scatter[(2,)](values, bins, totals, largest)
    assert_close(totals, F.one_hot(bins).float().T @ values)
    assert_close(largest, torch.stack([values[bins == i].max() for i in range(3)]))


@triton.jit
def draw(out, seed):
    at = tl.arange(0, 1024)
    tl.store(out + at, tl.randint(seed, at))


def test_random_numbers_are_philox():
    out = torch.empty(1024, dtype=torch.int32, device="cuda")
    draw[(1,)](out, 0)
    # The first word of Random123's known answer for a counter and a key of zeros.
    assert out[0].item() == 0x6627E8D5 and len(out.unique()) == 1024


@triton.jit
def sum_tensors(addresses, out):
    source = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.sum(tl.load(source + tl.arange(0, 4))))


def test_pointers_that_are_loaded_from_a_tensor():
    tensors = [sample(4), sample(8, seed=1)[4:], torch.ones(4).pin_memory()]
    out = torch.empty(3, device="cuda")
    sum_tensors[(3,)](torch.tensor([each.data_ptr() for each in tensors], device="cuda"), out)
    assert_close(out, torch.stack([each.sum().cuda() for each in tensors]))


@triton.jit
def round_trip(a, b):
    return a.to(tl.pointer_type(tl.int8)).to(tl.int64)


def test_any_number_survives_being_a_pointer():
    x = torch.tensor([0, -1, 7, 2**62, -(2**50)], device="cuda")
    assert torch.equal(apply(round_trip, x, x), x)


@triton.jit
def copy_tile(source, out, rows, columns):
    tiles = tl.make_tensor_descriptor(source, [rows, columns], [columns, 1], [8, 8])
    tl.store(out + tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8)[None, :], tiles.load([0, 8]))


def test_a_descriptor_pads_what_lies_outside_its_shape():
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    x, out = sample(5, 12), torch.empty(8, 8, device="cuda")
    copy_tile[(1,)](x, out, 5, 12)
    assert torch.equal(out, F.pad(x[:, 8:], (0, 4, 0, 3)))


@triton.jit
def add_into(x, total, count, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at) if IS_EVEN else tl.load(x + at, at < count, 0)))


def tuned_sum(**options):
    kernel = triton.heuristics({"IS_EVEN": lambda given: given["count"] % given["BLOCK"] == 0})
    choices = [triton.Config({"BLOCK": size}) for size in (4, 8, 16)]
    tuned = triton.autotune(choices, ["count"], **options)(kernel(add_into))

    def call(x):
        total = torch.zeros(1, device="cuda")
        tuned[lambda chosen: (triton.cdiv(len(x), chosen["BLOCK"]),)](x, total, len(x))
        return total

    return call


def test_autotuning_and_heuristics():
    x = torch.arange(10.0, device="cuda")
    assert tuned_sum(reset_to_zero=["total"])(x) == 45
    forgetful = tuned_sum()
    assert forgetful(x) > 45 and forgetful(x) == 45


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_kernel_in_compiled_code(dynamic):
    @torch.compile(fullgraph=True, dynamic=dynamic)
    def total_of(x):
        total = torch.ones(1, device="cuda")
        add_into[(triton.cdiv(len(x), 4),)](x * 2, total, len(x), 4, False)
        return total + 1

    assert [total_of(torch.ones(count, device="cuda")) for count in (10, 7)] == [22, 16]


@pytest.mark.cuda(devices=2)
def test_compiled_code_launches_on_its_tensors_device():
    @torch.compile(fullgraph=True)
    def total_of(x):
        total = x.new_zeros(1)
        add_into[(1,)](x, total, 4, 4, True)
        return total

    assert total_of(torch.ones(4, device="cuda:1")) == 4


def test_compiled_code_is_tuned_on_copies():
    choices = [triton.Config({"BLOCK": size}) for size in (16, 32)]
    tuned = triton.autotune(choices, [])(add_into)

    @torch.compile(fullgraph=True)
    def total_of(x):
        total = torch.zeros(1, device="cuda")
        tuned[(1,)](x, total, 10, IS_EVEN=False)
        return total

    assert total_of(torch.arange(10.0, device="cuda")) == 45
