import pytest
import torch

import torch_devcheck as dc

X = torch.ones(2)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: dc.expect_device(None, "cpu", "mask"), "mask"),
        (lambda: torch.ops.devcheck.expect_device(None, "cpu"), "x"),
        (lambda: dc.shape_as_tensor(None), "x"),
        (lambda: dc.expect_same_device([None]), r"tensors\[0\]"),
        (lambda: dc.expect_same_device([X, None]), r"tensors\[1\]"),
        (lambda: dc.expect_same_device([torch.nn.LazyLinear(1).weight, None]), r"tensors\[1\]"),
        (lambda: dc.compare(X, None, 0, 0), "expected"),
        (lambda: dc.ceil(None), "x"),
        (lambda: dc.ceil_(None), "x"),
    ],
)
def test_none_for_a_tensor(call, name):
    with pytest.raises(TypeError, match=f"expected a tensor for `{name}`, but got None"):
        call()


def test_a_lazy_parameter_has_a_device_but_no_shape(device):
    weight = torch.nn.LazyLinear(2, device=device).weight
    dc.expect_device(weight, device)
    assert dc.is_type(weight, device, torch.float32) and not dc.is_type(weight, "meta")
    with pytest.raises(RuntimeError, match="but it is on meta"):
        dc.expect_same_device([weight, X.to("meta")])
    with pytest.raises(RuntimeError, match="shape of an uninitialized parameter"):
        dc.shape_as_tensor(weight)


@pytest.mark.parametrize("step", [1, 2])
def test_any_byte_but_zero_is_true(device, step):
    raw = torch.tensor([255, 2, 0, 1] * 1000, dtype=torch.uint8, device=device)[::step]
    odd = raw.view(torch.bool)
    dc.assert_close(odd, raw != 0)
    result = dc.compare(odd, torch.zeros_like(odd), 0, 0)
    assert (result.mismatches, result.max_abs_diff) == (raw.count_nonzero(), 1)


def test_shape_as_tensor_of_a_list_raises_as_in_the_first_release():
    with pytest.raises(RuntimeError, match="Expected a value of type 'Tensor'"):
        dc.shape_as_tensor([1])
