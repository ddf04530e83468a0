import pytest
import torch
from torch._subclasses import FakeTensorMode

import torch_devcheck as dc

ops = torch.ops.devcheck


@pytest.mark.parametrize("shape", [(), (0,), (2, 3, 4)])
def test_shape_is_on_the_cpu_whatever_the_default(shape, device, other_device):
    x = torch.empty(shape, device=device)
    with other_device:
        for result in (dc.shape_as_tensor(x), dc.shape_as_tensor(x.to(other_device))):
            assert (result.device.type, result.dtype) == ("cpu", torch.int64)
            assert result.tolist() == list(shape)


@pytest.mark.cuda
def test_nothing_waits_for_the_gpu():
    x = torch.ones(2, 3, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert dc.shape_as_tensor(x).tolist() == [2, 3]
        dc.expect_device(x, "cuda")
        dc.expect_same_device([x, x])
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_is_type(device):
    x = torch.ones(1, device=device)
    assert dc.is_type(x, device) and dc.is_type(x, device.type, torch.float32)
    assert not dc.is_type(x, device, torch.int64)
    assert not dc.is_type(x, "meta")
    assert dc.is_type(x, "cuda") == x.is_cuda
    assert not dc.is_type(x, "cuda:1")
    assert not dc.is_type([1.0], "cpu")


def test_an_index_matters_only_when_given():
    with FakeTensorMode():
        x = torch.empty(1, device="xla:1")
        assert [ops.is_type(x, d) for d in ("xla", "xla:1", "xla:0")] == [True, True, False]


def test_guard_messages(other_device):
    here, there = torch.ones(1), torch.ones(1, device=other_device)
    with pytest.raises(RuntimeError) as caught:
        dc.expect_device(here, other_device, "mask")
    assert str(caught.value) == (
        f"devcheck::expect_device: expected `mask` on {other_device}, but it is on cpu. "
        f'Create it there, or move it with .to("{other_device}").'
    )
    with pytest.raises(RuntimeError) as caught:
        dc.expect_same_device([there, there, torch.ones(())], "qkv")
    assert str(caught.value) == (
        f"devcheck::expect_same_device: expected `qkv[2]` on {other_device}, the device of "
        "`qkv[0]`, but it is on cpu. Move one of them with .to()."
    )


def test_fake_guard_message_equals_the_kernels():
    def refusal(x):
        with pytest.raises(RuntimeError) as caught:
            ops.expect_device(x, "cuda:1")
        return str(caught.value)

    assert refusal(torch.ones(1)) == refusal(FakeTensorMode().from_tensor(torch.ones(1)))


def test_guards_take_every_kind_of_tensor(device):
    rows = [torch.ones(2, device=device), torch.ones(3, device=device)]
    tensors = [
        rows[0].to_sparse(),
        rows[0].cfloat().conj(),
        torch.nn.Parameter(rows[0]),
        torch.nested.nested_tensor(rows, layout=torch.jagged),
    ]
    dc.expect_same_device([])
    dc.expect_same_device(iter(tensors))
    for tensor in tensors:
        dc.expect_device(tensor, device)
        with pytest.raises(RuntimeError, match="expected `x` on meta"):
            dc.expect_device(tensor, "meta")


def test_a_bare_tensor_is_not_taken_for_a_list():
    with pytest.raises(TypeError, match="one list"):
        dc.expect_same_device(torch.ones(2))


def test_vmap(device):
    def guarded(row, wanted):
        dc.expect_device(row, wanted)
        dc.expect_same_device([row, x], "pair")
        assert dc.is_type(row, device)
        return dc.shape_as_tensor(row)

    x = torch.ones(2, 3, 4, device=device)
    assert torch.vmap(guarded, (1, None))(x, device).tolist() == [[2, 4]] * 3
    with pytest.raises(RuntimeError, match="expected `x` on meta"):
        torch.vmap(guarded, (1, None))(x, "meta")
    with pytest.raises(RuntimeError, match=r"pair\[1\]"):
        torch.vmap(guarded, (1, None))(x.to("meta"), "meta")


def test_opcheck(device):
    x = torch.ones(2, 3, device=device, requires_grad=True)
    torch.library.opcheck(ops.shape_as_tensor.default, (x,))
    torch.library.opcheck(ops.is_type.default, (x, device, torch.float32))
    torch.library.opcheck(ops.expect_device.default, (x, device, "x"))
    torch.library.opcheck(ops.expect_same_device.default, ([x, x + 1],))
    torch.library.opcheck(ops.compare.default, (x, x + 1, 0.1, 0.1))
