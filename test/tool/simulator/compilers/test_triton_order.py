"""Triton launches and compiled code in races and in graphs."""

import pytest
import torch

triton = pytest.importorskip("triton", reason="CPU wheels come without Triton")
import triton.language as tl  # noqa: E402

pytestmark = pytest.mark.simulated


@triton.jit
def add_at(x, places, amount, IS_ATOMIC: tl.constexpr):
    at = x + tl.load(places + tl.arange(0, 8))
    if IS_ATOMIC:
        tl.atomic_add(at, amount)
    else:
        tl.store(at, tl.load(at) + amount)


EVEN, ODD, SCATTERED = range(0, 32, 4), range(1, 32, 4), [0, 2, 3, 7, 11, 15, 22, 30]


@pytest.mark.parametrize(
    ("first", "second", "atomics", "is_race"),
    [
        (EVEN, ODD, 0, False),
        (SCATTERED, ODD, 0, False),
        (SCATTERED, EVEN, 0, True),
        (EVEN, range(12, 20), 0, True),
        (EVEN, EVEN, 1, True),
        (EVEN, EVEN, 2, False),
    ],
)
def test_launches_race_on_the_elements_that_they_reach(survived, first, second, atomics, is_race):
    x, places = torch.zeros(32, device="cuda"), torch.tensor([first, second], device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        add_at[(1,)](x, places[0], 1.0, atomics > 0)
    add_at[(1,)](x, places[1], 1.0, atomics > 1)
    assert {race.kind for race in survived()} == ({"stream-race"} if is_race else set())


def test_compiled_flex_attention_can_be_captured(survived):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    x = torch.randn(1, 1, 16, 16, device="cuda")
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 16, 16)
    attend = torch.compile(lambda: flex_attention(x, x, x, block_mask=mask))
    attend()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = attend()
    x.normal_()
    graph.replay()
    assert torch.equal(result, attend())


def test_a_launch_is_captured_without_running(survived):
    x, places = torch.zeros(8, device="cuda"), torch.full((8,), 1000, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        add_at[(1,)](x, places, 2.0, False)
    places.copy_(torch.arange(8))
    graph.replay()
    graph.replay()
    assert x.tolist() == [4] * 8
    del places
    graph.replay()
    assert [finding.kind for finding in survived()] == ["freed-graph-input"]


def test_compiled_launches_write_only_their_elements_of_an_input(survived):
    def add_twice(x, places):
        before = x[:8] * 1
        for _ in range(2):
            add_at[(1,)](x, places, 1.0, False)
        return before

    def sum_around(x, places):
        before = x.sum()
        for _ in range(2):
            add_at[(1,)](x, places, 1.0, False)
        return before, x.sum()

    x, places = torch.zeros(16, device="cuda"), torch.arange(8, device="cuda")
    assert torch.compile(add_twice, fullgraph=True)(x, places).tolist() == [0] * 8
    assert [it.item() for it in torch.compile(sum_around, fullgraph=True)(x, places)] == [16, 32]
    with torch.cuda.stream(torch.cuda.Stream()):
        x[8:].fill_(7)
    torch.compile(lambda: add_at[(1,)](x, places, 1.0, False), fullgraph=True)()
    torch.cuda.synchronize()
    assert x.tolist() == [5] * 8 + [7] * 8 and not survived()
