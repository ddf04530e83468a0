"""CUDA's random numbers, against values that GPUs printed and a plain Philox."""

import json
import math
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import PROGRAMS

pytestmark = pytest.mark.simulated

THREADS = 108 * 2048  # of an A100
SEED = 0x1234_5678_9ABC


@pytest.fixture(autouse=True)
def on_cuda():
    with torch.device("cuda"):
        torch.manual_seed(SEED)
        yield


def words(thread, draw=0):
    counter, key = [draw, 0, thread, 0], [SEED % 2**32, SEED >> 32]
    for _ in range(10):
        high0, low0 = divmod(counter[0] * 0xD2511F53, 2**32)
        high1, low1 = divmod(counter[2] * 0xCD9E8D57, 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def unit(word):
    return (word + 0.5) / 2**32


def first_units(count):
    return [unit(words(thread)[0]) for thread in range(count)]


def ends(x):
    return torch.cat([x[:3], x[-3:]])


# Printed by GPUs, in PyTorch's issues 47347, 79496 and 143086.
@pytest.mark.parametrize(
    ("seed", "draw", "printed"),
    [
        (0, lambda: torch.rand(5), [0.3990, 0.5167, 0.0249, 0.9401, 0.9459]),
        (10, lambda: torch.randn(3), [-0.1029, 1.6810, -0.2708]),
        (
            1,
            lambda: ends(torch.randn(49 * 12 * 112 * 144)),
            [-0.2963, 2.6764, -0.1408, 0.1549, -0.6797, -0.1656],
        ),
    ],
)
def test_published_values(seed, draw, printed):
    torch.manual_seed(seed)
    assert draw().tolist() == pytest.approx(printed, abs=1e-4)


def test_each_op_advances_the_generator_as_under_the_referee():
    recorded = json.loads((Path(__file__).parent / "data" / "referee-offsets.json").read_text())
    assert runpy.run_path(str(PROGRAMS / "random_offsets.py"))["offsets"]() == recorded


def test_a_threads_values_lie_one_grid_apart():
    drawn = torch.rand(5 * THREADS)
    expected = [unit(word) for word in [*words(77), words(77, 1)[0]]]
    assert drawn[77::THREADS].tolist() == pytest.approx(expected, abs=1e-7)
    assert torch.rand(1).item() == pytest.approx(unit(words(0, 2)[0]), abs=1e-7)


def test_elements_are_drawn_in_the_order_of_memory():
    x = torch.zeros(4, 6).T[::2].uniform_()
    assert x.T.flatten().tolist() == pytest.approx(first_units(12), abs=1e-7)


def test_a_double_takes_two_words():
    low, high, *_ = words(2)
    assert torch.rand(3, dtype=torch.double)[2].item() == ((low ^ high << 21) + 0.5) / 2**53


@pytest.mark.parametrize(
    ("fill", "transform"),
    [
        (lambda x: x.uniform_(-2, 3), lambda u: 5 * u - 2),
        (lambda x: x.exponential_(2), lambda u: -math.log(u) / 2),
        (lambda x: x.cauchy_(1, 2), lambda u: 1 + 2 * math.tan(math.pi * (u - 0.5))),
        (lambda x: x.long().geometric_(0.3), lambda u: math.ceil(math.log(u) / math.log(0.7))),
        (lambda x: x.bool().bernoulli_(0.3), lambda u: u < 0.3),
        (lambda x: F.rrelu(x - 1, 0.25, 0.5, True), lambda u: -0.25 - u / 4),
    ],
)
def test_what_is_built_on_uniform_values(fill, transform):
    expected = list(map(transform, first_units(20)))
    assert fill(torch.zeros(20)).tolist() == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("draw", "transform"),
    [
        (lambda: torch.randn(9, dtype=torch.half), lambda z: z.half()),
        (lambda: torch.normal(torch.ones(9), 2.0), lambda z: 2 * z + 1),
        (lambda: torch.normal(1.0, torch.full((9,), 2.0), out=torch.ones(0)), lambda z: 2 * z + 1),
        (lambda: torch.zeros(9).log_normal_(1, 2), lambda z: (2 * z + 1).exp()),
    ],
)
def test_what_is_built_on_normal_values(draw, transform):
    expected = transform(torch.randn(9))
    torch.manual_seed(SEED)
    torch.testing.assert_close(draw(), expected)


def test_integers_take_two_words_from_a_range_of_2_to_the_28():
    assert torch.randint(5, 105, (9,)).tolist() == [words(i)[0] % 100 + 5 for i in range(9)]
    wide = [words(i, 1)[0] << 32 | words(i, 1)[1] for i in range(9)]
    assert torch.randint(3 << 27, (9,)).tolist() == [each % (3 << 27) for each in wide]
    assert torch.zeros(1, dtype=torch.int8).random_().item() == words(0, 2)[0] % 128


def test_a_tensor_of_probabilities_gives_a_thread_four_neighbours():
    expected = [unit(word) <= 0.5 for thread in range(5) for word in words(thread)]
    assert torch.full((19,), 0.5).bernoulli().tolist() == expected[:19]


@pytest.mark.parametrize(
    ("dtype", "count", "width"),
    [(torch.float, 33, 1), (torch.float, 34, 2), (torch.float, 32, 4), (torch.half, 32, 8)],
)
def test_dropout_gives_a_thread_as_many_neighbours_as_it_can_load(dtype, count, width):
    drawn = [word for i in range(count) for word in (words(i) + words(i, 1))[:width]]
    kept = F.dropout(torch.ones(count, dtype=dtype), 0.4) != 0
    assert kept.tolist() == [unit(word) < 0.6 for word in drawn[:count]]


def test_efficient_attention_draws_one_value_for_each_score():
    zeros, values = torch.zeros(1, 1, 8, 8), torch.eye(8)[None, None]
    kept = F.scaled_dot_product_attention(zeros, zeros, values, dropout_p=0.4).flatten() != 0
    assert kept.tolist() == [unit(word) > 0.4 for draw in range(16) for word in words(0, draw)]


def test_multinomial():
    weights = [1, 0, 2, 3, 4.0]
    scores = [weight / -math.log(u) for weight, u in zip(weights, first_units(5), strict=True)]
    best = sorted(range(5), key=scores.__getitem__, reverse=True)
    assert torch.tensor(weights).multinomial(3).tolist() == best[:3]
    bounds = [0.1, 0.1, 0.3, 0.6, 1]
    draws = [[unit(words(128 * row + i, 1)[0]) for i in range(9)] for row in range(2)]
    expected = [[sum(bound < u for bound in bounds) for u in row] for row in draws]
    assert torch.tensor([weights] * 2).multinomial(9, replacement=True).tolist() == expected


@pytest.mark.parametrize(("count", "bits"), [(10, 9), (300, 19)])
def test_randperm_sorts_random_keys(count, bits):
    keys = [(words(i)[0] << 32 | words(i)[1]) % (2**32 - 1) % 2**bits for i in range(count)]
    assert len(set(keys)) == count
    assert torch.randperm(count).tolist() == sorted(range(count), key=keys.__getitem__)


def test_randperm_of_long_keys_and_of_equal_ones_is_a_permutation():
    for count in (*[3] * 200, 25_000, 40_000):
        assert torch.equal(torch.randperm(count).sort().values, torch.arange(count))


def test_few_normal_values_begin_as_many_do():
    few = torch.randn(300)
    torch.manual_seed(SEED)
    torch.testing.assert_close(torch.randn(3000)[:300], few)


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.zeros(2).uniform_(1, 0),
        lambda: torch.zeros(2).normal_(0, -1),
        lambda: torch.zeros(1).expand(2).normal_(),
        lambda: torch.zeros(2, dtype=torch.int8).random_(0, 999),
        lambda: torch.ones(2).multinomial(3),
        lambda: torch.randperm(999, dtype=torch.int8),
    ],
)
def test_bad_arguments_get_pytorchs_errors(call):
    with torch.device("cpu"), pytest.raises(RuntimeError) as on_cpu:
        call()
    with pytest.raises(RuntimeError) as simulated:
        call()
    assert str(simulated.value).startswith(str(on_cpu.value))
