import itertools
import math
from fractions import Fraction

import pytest
import torch
from support import python, succeeded
from torch.profiler import profile

import torch_devcheck as dc
from torch_devcheck._ops.compare_aten import compare_with_aten

FLOATS = [torch.float32, torch.float64, torch.half, torch.bfloat16]
COMPLEX = [torch.complex64, torch.complex128, torch.complex32]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
FLOAT8 = [getattr(torch, name) for name in dir(torch) if name.startswith("float8_")]

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")
both = pytest.mark.parametrize("compare", [dc.compare, compare_with_aten], ids=["kernel", "aten"])


def numbers(result):
    return [value.item() for value in result]


def reference(actual, expected, rtol, atol, equal_nan=False):
    wrong = ~torch.isclose(actual, expected, rtol, atol, equal_nan).flatten()
    if not wrong.any():
        return [0, 0, -1, 0, -1]
    places = wrong.nonzero().flatten()
    difference = (actual - expected).abs().flatten()[wrong]  # devcheck: ignore[half-precision]
    absolute = difference.double().max(0)
    ratios = difference / expected.abs().flatten()[wrong]  # devcheck: ignore[half-precision]
    relative = ratios.double().max(0)
    return numbers(
        [wrong.sum(), absolute[0], places[absolute[1]], relative[0], places[relative[1]]]
    )


def assert_agrees(compare, actual, expected, *tolerance):
    # Only the last digit of a complex magnitude may differ: it comes from another hypot.
    found = numbers(compare(actual, expected, *tolerance))  # devcheck: ignore[half-precision]
    assert found == pytest.approx(
        reference(actual, expected, *tolerance), rel=2e-7 * actual.is_complex(), abs=0, nan_ok=True
    )


def noisy_pair(shape, dtype, device):
    torch.manual_seed(0)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    expected = torch.randn(shape, dtype=wide)
    actual = expected * (1 + 0.02 * torch.randn(shape, dtype=wide))
    return actual.to(dtype).to(device), expected.to(dtype).to(device)


@both
@pytest.mark.parametrize("dtype", FLOATS + COMPLEX, ids=str)
def test_verdicts_at_the_tolerance_are_those_of_isclose(compare, dtype, device):
    actual, expected = noisy_pair(300_007, dtype, device)
    for tolerance in [(0.016, 1e-5), (0.0, 0.0123), (0.0, 0.0), (10.0, 1.0)]:
        assert_agrees(compare, actual, expected, *tolerance)


@both
@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64], ids=str)
def test_nan_infinity_and_extremes(compare, dtype, device):
    limits = torch.finfo(dtype)
    values = [0.0, -0.0, 1.0, math.nan, math.inf, -math.inf, limits.max, limits.min, limits.tiny]
    tolerances = [(0.1, 0.1), (0.0, 0.0), (0.0, math.inf), (4.0, 0.0)]
    for a, e, tolerance, equal_nan in itertools.product(values, values, tolerances, [False, True]):
        actual, expected = (torch.tensor([2, v], dtype=dtype, device=device) for v in (a, e))
        assert_agrees(compare, actual, expected, *tolerance, equal_nan)


LAYOUTS = {
    "transposed": lambda a, e: (a.mT, e.mT),
    "mixed": lambda a, e: (a.mT.contiguous().mT, e),
    "sliced": lambda a, e: (a[:, 1::2, 3:], e[:, ::2, :-3]),
    "shifted": lambda a, e: (a.flatten()[1:], e.flatten()[:-1]),
    "expanded": lambda a, e: (a[:, :1].expand_as(e), e),
    "conjugated": lambda a, e: (a.conj(), e.conj().resolve_conj()),
    "negated": lambda a, e: (a.conj().imag, -e.imag),
    "scalar": lambda a, e: (a[0, 0, 0], e[0, 0, 1]),
    "empty": lambda a, e: (a[:, :0], e[:, :0]),
}


@both
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(compare, layout, device):
    actual, expected = LAYOUTS[layout](*noisy_pair((3, 200, 301), torch.complex128, device))
    assert_agrees(compare, actual, expected, 0.02, 0.0)
    assert_agrees(compare, actual.real, expected.real, 0.02, 0.0)


@both
@pytest.mark.parametrize("dtype", [torch.half, torch.float32, torch.complex64], ids=str)
@pytest.mark.parametrize("starts", [(1, 0), (0, 1), (1, 1)], ids=str)
def test_operands_that_are_not_aligned_for_wide_loads(compare, dtype, starts, device):
    pair = [
        x[at : at + 5001] for x, at in zip(noisy_pair(5002, dtype, device), starts, strict=True)
    ]
    assert [x.data_ptr() % 16 != 0 for x in pair] == list(starts)
    assert_agrees(compare, *pair, 0.02, 0.0)


@both
@pytest.mark.parametrize("value", [1.0, math.nan])
def test_the_lowest_index_wins_a_tie_in_any_memory_order(compare, value, device):
    actual = torch.zeros(700, 500, device=device).T
    actual[1:] = actual[0, 20] = actual[0, 600] = value
    result = compare(actual, torch.full_like(actual, 2).where(actual != 0, 0), 0.0, 0.0)
    assert (result[2].item(), result[4].item()) == (20, 20)


@both
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_are_subtracted_exactly(compare, dtype, device):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    for a, e in itertools.product([low, low + 1, 0, 3, high - 1, high], repeat=2):
        actual, expected = (torch.tensor([v], dtype=dtype, device=device) for v in (a, e))
        for rtol, atol in [(0.0, 0.0), (0.0, 0.5), (0.0, 1.0), (0.25, 0.0)]:
            wrong = abs(a - e) > Fraction(atol) + Fraction(rtol) * abs(e)
            result = compare(actual, expected, rtol, atol)
            assert numbers(result[:2]) == [wrong, float(abs(a - e)) * wrong]


@both
@pytest.mark.parametrize("dtype", [torch.bool, *FLOAT8], ids=str)
def test_bool_and_float8(compare, dtype, device):
    other = 0.0 if dtype == torch.bool else 2.0
    actual, expected = (torch.tensor(v).to(dtype).to(device) for v in ([1, other, 1], [1.0, 1, 1]))
    assert numbers(compare(actual, expected, 0.0, 0.0)) == [1, 1, 1, 1, 1]
    assert numbers(compare(actual, expected, 0.0, 1.0)) == [0, 0, -1, 0, -1]


def test_results_are_detached_and_beside_the_inputs(device):
    x = torch.ones(3, device=device, requires_grad=True)
    for value in dc.compare(x, x * 2, 0.0, 0.0):
        assert (value.device, value.shape, value.requires_grad) == (device, (), False)


@both
def test_refusals(compare, device):
    x = torch.ones(3, device=device)
    for other, rtol, message in [
        (x.to("meta"), 0.0, f"expected `expected` on {device}"),
        (x.double(), 0.0, "must have one dtype"),
        (x[:1], 0.0, r"one shape, but have \[3\] and \[1\]"),
        (x, -1.0, "must not be negative, but are -1 and 0"),
        (x, math.nan, "must not be negative"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            compare(x, other, rtol, 0.0)


def test_no_tensor_sized_temporaries():
    z = torch.ones(1000, 1000, dtype=torch.complex64)
    with profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as recorded:
        dc.compare(z.conj(), z.mT, 0.1, 0.1)
    assert 0 < sum(max(event.self_cpu_memory_usage, 0) for event in recorded.events()) < 10_000


def test_indices_past_32_bits(device):
    actual = torch.zeros(2**16 + 1, 1, dtype=torch.int8, device=device)
    actual[-1] = 1
    actual = actual.expand(-1, 2**16)
    expected = actual.new_zeros(()).expand_as(actual)
    assert numbers(dc.compare(actual, expected, 0.0, 0.0))[:3] == [2**16, 1, 2**32]


def test_the_portable_loop_agrees():
    tests = f"{__file__}::test_verdicts_at_the_tolerance_are_those_of_isclose"
    options = ["-q", "-k", "kernel and cpu and not complex"]
    done = python("-m", "pytest", tests, *options, env={"ATEN_CPU_CAPABILITY": "default"})
    assert "4 passed" in succeeded(done)
