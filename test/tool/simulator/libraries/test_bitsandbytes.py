"""bitsandbytes, as installed, on simulated devices."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from torch_devcheck import NotSimulatedError

pytestmark = pytest.mark.simulated


@pytest.fixture
def bnb():
    torch.manual_seed(0)
    return pytest.importorskip("bitsandbytes")


def assert_like_the_plain_layer(layer, rows, dtype, tolerance):
    plain = nn.Linear(128, 64)
    layer.load_state_dict(plain.state_dict())
    x = torch.randn(rows, 128, device="cuda", dtype=dtype, requires_grad=True)
    actual, expected = layer.cuda()(x), plain.to("cuda", dtype)(x)
    assert layer.weight.itemsize == 1 and actual.dtype == dtype
    grads = [torch.autograd.grad(out.sum(), x)[0] for out in (actual, expected)]
    for ours, theirs in [(actual, expected), grads]:
        assert 0 < (ours - theirs).norm() / theirs.norm() < tolerance


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(("kind", "is_nested"), [("nf4", True), ("fp4", False)])
def test_4_bit_layers(bnb, rows, kind, is_nested):
    layer = bnb.nn.Linear4bit(128, 64, True, torch.bfloat16, is_nested, kind)
    assert_like_the_plain_layer(layer, rows, torch.bfloat16, 0.2)


@pytest.mark.parametrize("rows", [1, 40])
def test_an_input_that_was_left_on_the_cpu(bnb, finding_of, rows):
    layer, x = bnb.nn.Linear4bit(128, 64).cuda(), torch.ones(rows, 128)
    finding = finding_of(RuntimeError, layer, x)
    assert (finding.kind, finding.culprit.device) == ("device-mismatch", "cpu")


@pytest.mark.parametrize("threshold", [0.0, 2.0])
def test_8_bit_layers(bnb, threshold):
    layer = bnb.nn.Linear8bitLt(128, 64, has_fp16_weights=False, threshold=threshold)
    with torch.autocast("cuda"):
        assert_like_the_plain_layer(layer, 8, torch.float16, 0.02)


@pytest.mark.parametrize("name", ["AdamW8bit", "PagedAdamW8bit", "PagedAdamW32bit"])
def test_optimizers_follow_pytorchs(bnb, name):
    weights = [nn.Parameter(torch.zeros(400, 256, device="cuda")) for _ in range(2)]
    optimizers = getattr(bnb.optim, name)(weights[:1], 0.01), torch.optim.AdamW(weights[1:], 0.01)
    for _ in range(3):
        grad = torch.rand_like(weights[0]) + 1
        for weight, optimizer in zip(weights, optimizers, strict=True):
            weight.grad = grad.clone()
            optimizer.step()
    assert_close(*weights, atol=1e-3, rtol=0)
    state = optimizers[0].state[weights[0]]["state1"]
    assert state.itemsize == (1 if "8bit" in name else 4) and state.is_cpu == ("Paged" in name)


def test_out_arguments_are_filled(bnb):
    x = torch.randn(256, device="cuda")
    codes, state = bnb.functional.quantize_blockwise(x)
    bnb.functional.dequantize_blockwise(codes, state, out=(out := torch.zeros_like(x)))
    assert_close(out, x, atol=0.05, rtol=0)


def test_the_cuda_backends_own_checks_hold(bnb):
    x = torch.ones(2, 64)
    assert bnb.functional.int8_vectorwise_quant(x)[0].eq(127).all()
    with pytest.raises(ValueError, match="A must be float16"):
        bnb.functional.int8_vectorwise_quant(x.cuda())


def test_a_native_call_outside_any_op_is_never_skipped_in_silence(bnb):
    with pytest.raises(NotSimulatedError, match="cigemm"):
        bnb.functional.lib.cigemm()
