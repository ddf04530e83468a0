"""The stand-in for flash-attn beyond its attention functions, and the lengths that it checks."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

pytestmark = pytest.mark.simulated


def sample(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def assert_same_with_gradients(ours, theirs, inputs, **tolerances):
    seed = torch.randn_like(theirs)
    assert_close(ours, theirs, **tolerances)
    both = (torch.autograd.grad(each, inputs, seed.clone()) for each in (ours, theirs))
    assert_close(*both, **tolerances)


def turned(x, offset=0):
    """By complex numbers. The first 8 features are interleaved pairs."""
    frequencies = 1e4 ** -(torch.arange(0, 8, 2, device="cuda") / 8)
    angles = (torch.arange(x.size(1), device="cuda") + offset)[:, None, None] * frequencies
    pairs = torch.complex(x[..., 0:8:2], x[..., 1:8:2]) * torch.polar(angles * 0 + 1, angles)
    return torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., 8:]], -1)


def test_the_rotary_layer(flash):
    layer = flash.layers.rotary.RotaryEmbedding(8, interleaved=True, device="cuda")
    qkv = sample(2, 5, 3, 2, 12)
    q, k, v = qkv.unbind(2)
    expected = torch.stack([turned(q, 3), turned(k, 3), v], 2)
    assert_same_with_gradients(layer(qkv * 1, seqlen_offset=3), expected, qkv)
    q, kv = layer(qkv[:, :, 0] * 1, qkv[:, :, 1:] * 1, seqlen_offset=3)
    assert_close(torch.cat([q[:, :, None], kv], 2), expected)
    heads = layer(qkv.flatten(2, 3) * 1, seqlen_offset=3, num_heads_q=2)
    assert_close(heads, expected.flatten(2, 3))


def test_rotary_tables_that_are_too_short(flash, finding_of):
    x, table = sample(1, 5, 2, 8), sample(4, 4)
    call = flash.layers.rotary.apply_rotary_emb
    assert finding_of(AssertionError, call, x, table, table, match="seqlen_ro").hint


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_the_loss(flash, smoothing):
    logits, labels = sample(4, 7), torch.tensor([1, -100, 6, 0], device="cuda")
    options = {"label_smoothing": smoothing, "logit_scale": 0.5, "lse_square_scale": 0.1}
    ours = flash.losses.cross_entropy.CrossEntropyLoss(**options, inplace_backward=True)
    expected = F.cross_entropy(logits / 2, labels, label_smoothing=smoothing)
    expected = expected + 0.1 * (logits / 2).logsumexp(1)[[0, 2, 3]].square().mean()
    assert_same_with_gradients(ours(logits * 1, labels), expected, logits)


def test_the_norm(flash):
    x, residual = sample(3, 8), sample(3, 8)
    norm = flash.ops.triton.layer_norm.RMSNorm(8, device="cuda")
    expected = F.rms_norm(x + residual, (8,), eps=1e-5), x + residual
    assert_close(norm(x, residual, prenorm=True), expected)


def test_the_two_passes_by_themselves(flash):
    inputs = [sample(1, 6, 2, 16, dtype=torch.half) for _ in range(3)]
    expected, options = flash.flash_attn_func(*inputs, causal=True), (0.0, 0.25, True, -1, -1, 0.0)
    interface, grads = flash.flash_attn_interface, [torch.empty_like(each) for each in inputs]
    out, log_sumexp, _, state = interface._flash_attn_forward(*inputs, *options, None, False)
    interface._flash_attn_backward(
        out, *inputs, out, log_sumexp, *grads, *options, None, False, state
    )
    assert_close((out, *grads), (expected, *torch.autograd.grad(expected, inputs, out)))


@pytest.mark.parametrize(
    ("claimed", "severities"), [(200, []), (150, ["warning"]), (128, ["error"])]
)
def test_a_max_seqlen_that_is_too_small(flash, survived, claimed, severities):
    q = torch.ones(200, 1, 8, device="cuda", dtype=torch.half)
    ends = torch.tensor([0, 200], device="cuda", dtype=torch.int32)
    flash.flash_attn_varlen_func(q, q, q, ends, ends, claimed, 200)
    assert [each.severity for each in survived()] == severities
