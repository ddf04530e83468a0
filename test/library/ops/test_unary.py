import re

import pytest
import torch
from torch._subclasses import FakeTensorMode

import torch_devcheck as dc
from torch_devcheck._ops.library import UNARY_NAMES

each_op = pytest.mark.parametrize("name", UNARY_NAMES)
DTYPES = [torch.float32, torch.float64, torch.half, torch.bfloat16, torch.int64, torch.complex64]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


def sample(device, dtype=torch.float32):
    values = torch.linspace(-2, 2, 120).view(2, 3, 4, 5)
    return values.to(device, dtype).contiguous(memory_format=torch.channels_last)


def test_the_table_is_the_documented_one():
    assert " ".join(UNARY_NAMES) == (
        "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor log log10 log1p log2 round "
        "rsqrt sigmoid sin sinh sqrt tan tanh trunc"
    )


@each_op
def test_every_form_equals_torch(name, device):
    ours, theirs = getattr(dc, name), getattr(torch, name)
    for dtype in DTYPES:
        x = sample(device, dtype)
        try:
            expected = theirs(x)
        except RuntimeError as error:
            with pytest.raises(type(error), match=re.escape(str(error)[:30])):
                ours(x)
            continue
        assert_identical(ours(x), expected)
        out = expected.new_empty(0)
        assert ours(x, out=out) is out
        assert_identical(out, theirs(x, out=expected.new_empty(0)))
        if expected.dtype == dtype:
            assert getattr(dc, f"{name}_")(x) is x
            assert_identical(x, expected)


@each_op
@pytest.mark.parametrize("suffix", ["", "_"])
def test_derivatives_equal_torch(name, suffix, device):
    def derivatives(function):
        def scalar(x):
            return (function(x * 0.5) * x).sum()

        x = sample(device).flatten().requires_grad_()
        (first,) = torch.autograd.grad(scalar(x), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), x)
        x = x.detach()
        _, forward = torch.func.jvp(scalar, (x,), (torch.ones_like(x),))
        return first, second, forward, torch.vmap(torch.func.grad(scalar))(x.view(4, -1))

    assert_identical(
        derivatives(getattr(dc, name + suffix)), derivatives(getattr(torch.Tensor, name + suffix))
    )


@each_op
def test_opcheck(name, device):
    x = torch.linspace(0.1, 0.9, 6, device=device)
    packet, in_place = getattr(torch.ops.devcheck, name), getattr(torch.ops.devcheck, f"{name}_")
    torch.library.opcheck(packet.default, (x.clone().requires_grad_(),))
    torch.library.opcheck(in_place.default, (x.clone(),))
    torch.library.opcheck(packet.out, (x,), {"out": torch.empty_like(x)})


@each_op
def test_out_on_another_device_is_refused_untouched(name, other_device):
    for x_device, out_device in [("cpu", other_device), (other_device, "cpu")]:
        out = torch.full((1,), 7.0, device=out_device)
        message = (
            f"devcheck::{name}.out: expected `out` on {x_device}, .* but it is on {out_device}"
        )
        with pytest.raises(RuntimeError, match=message):
            getattr(dc, name)(torch.ones(3, device=x_device), out=out)
        assert out.shape == (1,) and out._version == 0
        assert out.is_meta or out.item() == 7


@pytest.mark.cuda(devices=2)
def test_out_on_another_gpu_is_refused():
    with pytest.raises(RuntimeError, match=r"on cuda:0, .* but it is on cuda:1"):
        dc.ceil(torch.ones(3, device="cuda:0"), out=torch.ones(3, device="cuda:1"))


def test_kernels_and_fakes_refuse_in_the_same_words():
    def refusal():
        with torch.inference_mode(), pytest.raises(RuntimeError) as caught:
            dc.ceil(torch.ones(3), out=torch.ones(3, device="meta"))
        return str(caught.value)

    with pytest.raises(RuntimeError) as native:
        dc.ceil(torch.ones(3), out=torch.ones(3, device="meta"))
    assert refusal() == str(native.value)
    with FakeTensorMode():
        assert refusal() == str(native.value)


def test_out_refuses_gradients(device):
    x = torch.ones(3, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="`x` requires grad"):
        dc.exp(x, out=torch.empty(3, device=device))
    with pytest.raises(RuntimeError, match="`out` requires grad"):
        dc.exp(x.detach(), out=x)
    with torch.no_grad():
        assert_identical(dc.exp(x, out=torch.empty(3, device=device)), x.exp())


def test_mutation_is_seen_by_autograd(device):
    x = torch.ones(3, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        dc.sin_(x)
    for mutate in (dc.sin_, lambda saved: dc.sin(saved.clone(), out=saved)):
        saved = torch.ones(3, device=device)
        product = (x * saved).sum()
        mutate(saved)
        assert saved._version == 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()


def test_mutating_ops_return_nothing():
    x = torch.ones(2)
    assert torch.ops.devcheck.sin_(x) is None
    assert torch.ops.devcheck.sin.out(x, out=x) is None


def test_lazy_conjugates_sparse_tensors_and_inference_mode(device):
    z = torch.tensor([1 + 2j, -3j], device=device)
    assert_identical(dc.exp_(z.clone().conj()), z.clone().conj().exp_())
    sparse = torch.tensor([0.0, 1.5], device=device).to_sparse()
    assert dc.ceil(sparse).to_dense().tolist() == [0, 2]
    with torch.inference_mode():
        assert dc.ceil_(torch.tensor([0.5], device=device)).item() == 1


@pytest.mark.parametrize("key", ["CPU", "CUDA"])
def test_each_backend_has_its_own_kernel(key):
    names = [n for n in torch._C._dispatch_get_all_op_names() if re.match("devcheck::[a-z]", n)]
    assert len(names) == 80
    assert all(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for name in names)
