import inspect
import math

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from torch_devcheck import assert_close

DTYPES = [torch.float32, torch.float64, torch.half, torch.bfloat16, torch.complex64]
DTYPES += [torch.int64, torch.int8, torch.bool]


def outcome(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return type(error), str(error)
    return None, ""


@st.composite
def calls(draw):
    shape = draw(st.lists(st.integers(0, 4), max_size=3))
    value = st.floats(-100, 100) | st.sampled_from([0.0, 1.0, math.nan, math.inf, -math.inf])
    size = math.prod(shape)
    expected = torch.tensor(draw(st.lists(value, min_size=size, max_size=size)), dtype=torch.double)
    noise = draw(st.sampled_from([0, 1e-7, 1.3e-6, 1e-3, 1.6e-2, 0.5]))
    actual = (expected * (1 + noise) + draw(st.sampled_from([0, 1e-5, 1]))).view(shape)
    dtype = draw(st.sampled_from(DTYPES))
    dtypes = (dtype, draw(st.sampled_from([dtype] * 20 + DTYPES)))
    pair = [
        (side if t.is_floating_point or t.is_complex else side.nan_to_num(0, 9, -9) // 4).to(t)
        for side, t in zip((actual, expected.view(shape)), dtypes, strict=True)
    ]
    if len(shape) > 1 and draw(st.booleans()):
        pair[0] = pair[0].mT.contiguous().mT
    options = {name: draw(st.booleans()) for name in ("equal_nan", "check_dtype", "check_stride")}
    if draw(st.booleans()):
        tolerance = st.sampled_from([0, 2**-20, 2**-6, 1])
        options.update(rtol=draw(tolerance), atol=draw(tolerance))
    return pair, options


@settings(max_examples=1000, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(call=calls())
def test_verdicts_are_pytorchs(call, device):
    pair, options = [side.to(device) for side in call[0]], call[1]
    ours = outcome(assert_close, *pair, **options)
    theirs = outcome(torch.testing.assert_close, *pair, **options)
    # PyTorch reports an integer's relative difference in float32, and we in float64.
    lines = None if pair[0].is_floating_point() else 4
    assert ours[0] == theirs[0]
    if not pair[0].is_complex() and not pair[1].is_complex():
        assert ours[1].splitlines()[:lines] == theirs[1].splitlines()[:lines]


def test_the_signature_is_pytorchs():
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(assert_close) == parameters(torch.testing.assert_close)


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        ({"a": [1.0, torch.ones(2)]}, {"a": [1.0, torch.zeros(2)]}, {}),
        (np.ones(3), np.zeros(3), {"msg": lambda text: f"header\n{text}"}),
        (torch.eye(2).to_sparse(), (torch.eye(2) * 2).to_sparse(), {}),
        (torch.eye(2).to_sparse_csr(), torch.eye(2), {"check_layout": False}),
        (torch.ones(2, device="meta"), torch.zeros(2, device="meta"), {}),
        (torch.ones(2), torch.ones(3), {}),
        (torch.ones(2), torch.ones(2), {"rtol": 0.1}),
        (torch.ones(2), "text", {}),
        (None, None, {}),
    ],
)
def test_other_inputs_get_pytorchs_answer(actual, expected, options):
    ours = outcome(assert_close, actual, expected, **options)
    assert ours == outcome(torch.testing.assert_close, actual, expected, **options)


def test_large_integers_are_the_one_difference():
    pair = torch.tensor([2**40]), torch.tensor([2**40 + 1])
    torch.testing.assert_close(*pair, rtol=0, atol=0.5)
    with pytest.raises(AssertionError, match="Greatest absolute difference: 1 "):
        assert_close(*pair, rtol=0, atol=0.5)


def test_the_side_on_the_default_device_is_named(other_device):
    here, there = torch.ones(2), torch.ones(2, device=other_device)
    with pytest.raises(AssertionError, match=r"`expected` is on the default device, cpu.*=actual"):
        assert_close(there, here)
    with pytest.raises(AssertionError, match=r"`actual` is on the default device, cpu.*=expected"):
        assert_close(here, there)
    with other_device, pytest.raises(AssertionError, match="`actual` is on the default device"):
        assert_close(there, here)


@pytest.mark.cuda
def test_values_can_be_compared_across_devices():
    assert_close(torch.ones(2, device="cuda"), torch.ones(2), check_device=False)
    with pytest.raises(AssertionError, match="Mismatched elements: 2 / 2"):
        assert_close(torch.zeros(2, device="cuda"), torch.ones(2), check_device=False)
