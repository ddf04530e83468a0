"""--gpu-numerics: values vary as a GPU's may, and no further."""

import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.simulated
MATMUL = torch.backends.cuda.matmul


@pytest.fixture(autouse=True)
def native():
    from _devcheck.simulator import native

    outer = native.set_gpu_numerics(True), native.set_checking_values(False)
    torch.manual_seed(0)
    yield native
    native.set_gpu_numerics(outer[0])
    native.set_checking_values(outer[1])
    torch.use_deterministic_algorithms(False)
    MATMUL.allow_tf32 = MATMUL.allow_fp16_accumulation = False


def randn(*sizes):
    return torch.randn(*sizes, device="cuda")


POINTS = 1024.375  # which TF32 rounds to 1024
PRODUCTS = {
    "mm": torch.mm,
    "out=": lambda x, eye: torch.mm(x, eye, out=x.new_empty(0)),
    "linear": lambda x, eye: F.linear(x, eye, x.new_zeros(8)),
    "bmm": lambda x, eye: x[None] @ eye[None],
    "baddbmm_": lambda x, eye: x.new_zeros(1, 8, 8).baddbmm_(x[None], eye[None]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_takes_tf32_only_if_it_is_allowed(name):
    x, eye = torch.full((8, 8), POINTS, device="cuda"), torch.eye(8, device="cuda")
    assert PRODUCTS[name](x, eye).unique().item() == POINTS
    MATMUL.allow_tf32 = True
    assert PRODUCTS[name](x, eye).unique().item() == 1024
    assert PRODUCTS[name](x + 0.25, eye).unique().item() == 1025
    assert PRODUCTS[name](x.double(), eye.double()).unique().item() == POINTS
    assert PRODUCTS[name](x * torch.nan, eye).isnan().all()


def test_a_convolution_takes_tf32_by_default(monkeypatch, native):
    x, weight = torch.full((1, 2, 3), POINTS, device="cuda"), torch.ones(2, 2, 1, device="cuda")
    assert F.conv1d(x, weight).unique().item() == 2048
    assert F.conv1d(x, weight[:, :1], groups=2).unique().item() == POINTS
    native.set_gpu_numerics(False)
    assert F.conv1d(x, weight).unique().item() == 2 * POINTS
    native.set_gpu_numerics(True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert F.conv1d(x, weight).unique().item() == 2 * POINTS


def test_half_precision_sums_stay_in_half():
    ones = torch.ones(3000, 2, dtype=torch.float16, device="cuda")
    assert ones.cumsum(0)[-1].tolist() == [2048, 2048]
    assert ones.cumsum(0, dtype=torch.float32)[-1].tolist() == ones.sum(0).tolist() == [3000] * 2
    assert torch.equal(ones[:2000].T.cumsum(1), ones[:2000].T.float().cumsum(1).half())
    assert ones[:9].mul(2).cumprod(0)[-1].tolist() == [512, 512]
    left = torch.cat([ones[:1] * 4096, ones / 16]).T
    assert (left @ left.T.sign()).unique().item() == 4284
    MATMUL.allow_fp16_accumulation = True
    assert (left @ left.T.sign()).unique().item() == 4096


def gradient(function, x):
    y = function(x := x.detach().requires_grad_())
    return torch.autograd.grad(y, x, y.detach().sin())[0]


def attend(x):
    return F.scaled_dot_product_attention(x, x, x)


INDEX = torch.arange(256) % 4
UNORDERED = {
    "index_add": lambda x, i: x[:4].index_add(0, i, x),
    "scatter_add": lambda x, i: x[:4].scatter_add(0, i[:, None].expand_as(x), x),
    "scatter_reduce": lambda x, i: x[:4].scatter_reduce(0, i[:, None].expand_as(x), x, "mean"),
    "convolution": lambda x, i: gradient(lambda w: F.conv1d(x.T[None], w), x[:3].T[None]),
    "attention": lambda x, i: gradient(attend, torch.cat([x, x])[None, None]),
    "a sparse product": lambda x, i: x.T.to_sparse() @ x,
}


@pytest.mark.parametrize("name", UNORDERED)
def test_a_sum_takes_a_new_order_at_each_call_and_the_same_in_each_run(name, native, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    program, arguments = UNORDERED[name], (randn(256, 8), INDEX.cuda())
    first, second = program(*arguments), program(*arguments)
    assert not torch.equal(first, second)
    native.restart_value_checks()
    assert torch.equal(first, program(*arguments))
    torch.use_deterministic_algorithms(True)
    fixed = program(*arguments)
    native.set_gpu_numerics(False)
    assert torch.equal(fixed, program(*arguments))
    torch.testing.assert_close(first, fixed, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("select", [lambda x: x.topk(5, 0), lambda x: x.sort(0)])
def test_ties_fall_anyhow(select):
    x = (torch.arange(80, device="cuda") % 3).view(40, 2)
    results = [select(x) for _ in range(4)]
    assert all(torch.equal(x.gather(0, indices), values) for values, indices in results)
    assert all(torch.equal(values.cpu(), select(x.cpu())[0]) for values, _ in results)
    assert len({str(indices.tolist()) for _, indices in results}) > 1
    assert torch.equal(x.argsort(dim=0, stable=True).cpu(), x.cpu().argsort(dim=0, stable=True))


@pytest.mark.parametrize("write", ["scatter_", "index_copy_", "put_", "index_put_"])
def test_any_write_may_win(write):
    values = torch.arange(8, device="cuda")
    where = {"put_": [values * 0], "index_put_": [(values * 0,)]}.get(write, [0, values * 0])
    winners = {getattr(values[:1].clone(), write)(*where, values).item() for _ in range(8)}
    assert len(winners) > 1 and winners <= set(range(8))


def test_a_bad_index_fails_as_it_would_otherwise():
    x = randn(4)
    with pytest.raises((RuntimeError, IndexError), match=r"[Nn]umber of indices"):
        x.index_add(0, INDEX[:3].cuda(), x)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="needs torch.jit.trace")
def test_a_traced_convolution_stays_in_the_graph():
    traced = torch.jit.trace(torch.nn.Conv1d(2, 2, 1).cuda(), randn(1, 2, 3))
    assert "_convolution" in str(traced.graph)


def test_rounding_keeps_a_weight_of_one_channel_channels_last():
    layer = torch.nn.Conv2d(1, 4, 3).cuda().to(memory_format=torch.channels_last)
    assert layer(randn(2, 1, 5, 5)).stride() == (36, 1, 12, 4)
