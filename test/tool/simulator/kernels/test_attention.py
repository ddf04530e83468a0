"""The fused attention kernels' values, against the plain formula in float64 on the CPU."""

import itertools
import textwrap

import pytest
import torch
import torch.nn.functional as F
from support import python
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from versions import VARLEN_TRAINS_ON_CUDNN

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore")]
FLASH, EFFICIENT, CUDNN = (
    getattr(SDPBackend, f"{name}_ATTENTION") for name in ("FLASH", "EFFICIENT", "CUDNN")
)


def assert_matches(attend, shapes, reference=None):
    torch.manual_seed(0)
    inputs = [torch.randn(shape).half() for shape in shapes]

    def results(function, tensors):
        out = function(*(each.requires_grad_() for each in tensors))
        seed = torch.arange(out.numel(), device=out.device).sin().view(out.shape).to(out.dtype)
        return [each.cpu().float() for each in (out, *torch.autograd.grad(out, tensors, seed))]

    found = results(attend, [each.cuda() for each in inputs])
    with sdpa_kernel(SDPBackend.MATH):
        wanted = results(reference or attend, [each.double() for each in inputs])
    torch.testing.assert_close(found, wanted, atol=1e-2, rtol=1e-2)


def on(backend, **options):
    def attend(*tensors):
        with sdpa_kernel(backend if tensors[0].is_cuda else SDPBackend.MATH):
            return F.scaled_dot_product_attention(*tensors, **options)

    return attend


SQUARE = [(2, 2, 5, 8)] * 3


@pytest.mark.parametrize(
    ("attend", "shapes"),
    [
        *((on(backend, is_causal=True), SQUARE) for backend in (FLASH, EFFICIENT, CUDNN)),
        (on(FLASH, scale=0.3), [(2, 2, 5, 7)] * 3),
        (on(FLASH, enable_gqa=True), [(2, 4, 5, 8), *SQUARE[1:]]),
        (on(EFFICIENT, is_causal=True), [(2, 2, 3, 8), (2, 2, 5, 8), (2, 2, 5, 16)]),
        (on(EFFICIENT), [*SQUARE, (2, 1, 5, 5)]),
    ],
)
def test_values_and_gradients(attend, shapes):
    assert_matches(attend, shapes)


@pytest.mark.parametrize("backend", [FLASH, EFFICIENT])
def test_a_causal_mask_that_ends_in_the_last_key(backend):
    def reference(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, torch.ones(3, 5).tril(2).bool())

    shapes = [(2, 2, 3, 8), *SQUARE[1:]]
    assert_matches(on(backend, attn_mask=causal_lower_right(3, 5)), shapes, reference)


@pytest.mark.parametrize(
    ("backend", "is_causal"), list(itertools.product([FLASH, EFFICIENT], [False, True]))
)
def test_sequences_of_several_lengths(backend, is_causal):
    def jagged(*rows):
        offsets = torch.tensor([0, 2, 7], device="cuda")
        nested = [
            torch.nested.nested_tensor_from_jagged(each, offsets).transpose(1, 2) for each in rows
        ]
        return on(backend, is_causal=is_causal)(*nested).transpose(1, 2).values()

    def one_by_one(*rows):
        parts = zip(*(each.transpose(0, 1).split([2, 5], 1) for each in rows), strict=True)
        return torch.cat([on(None, is_causal=is_causal)(*each) for each in parts], 1).transpose(
            0, 1
        )

    assert_matches(jagged, [(7, 2, 8)] * 3, one_by_one)


@pytest.mark.parametrize("backend", [FLASH, EFFICIENT])
def test_strided_nested_tensors(backend):
    parts = [torch.randn(length, 2, 8, device="cuda").half() for length in (3, 5)]
    nested = torch.nested.nested_tensor(parts).transpose(1, 2)
    for found, part in zip(on(backend)(nested, nested, nested).unbind(), parts, strict=True):
        wanted = on(None)(*[part.transpose(0, 1).cpu().float()] * 3)
        torch.testing.assert_close(found.cpu().float(), wanted, atol=1e-2, rtol=1e-2)


def test_dropout_drops_its_share_and_the_backward_pass_draws_the_same():
    torch.manual_seed(0)
    query = torch.zeros(4, 4, 64, 64, device="cuda")
    value = torch.eye(64, device="cuda").repeat(4, 4, 1, 1).requires_grad_()
    weights = on(EFFICIENT, dropout_p=0.25)(query, query, value)
    kept = (weights > 0).float()
    assert abs(kept.mean() - 0.75) < 0.01 and abs(weights.mean() * 64 - 1) < 0.02
    assert abs((kept[..., 1:] * kept[..., :-1]).mean() - 0.75**2) < 0.01
    weights.sum().backward()
    torch.testing.assert_close(value.grad[..., 0], weights.sum(2))
    assert not torch.equal(weights, on(EFFICIENT, dropout_p=0.25)(query, query, value))


def test_dropouts_gradients_are_the_derivative():
    def loss(q, k, v):
        torch.manual_seed(1)
        return on(EFFICIENT, dropout_p=0.3)(q, k, v).sin().sum()

    torch.manual_seed(0)
    inputs = [torch.randn(1, 2, 4, 8, device="cuda", requires_grad=True) for _ in range(3)]
    steps = [1e-2 * torch.randn_like(each) for each in inputs]
    slope = sum(
        (g * s).sum()
        for g, s in zip(torch.autograd.grad(loss(*inputs), inputs), steps, strict=True)
    )
    up, down = (
        loss(*(x + sign * s for x, s in zip(inputs, steps, strict=True))) for sign in (1, -1)
    )
    torch.testing.assert_close((up - down) / 2, slope, atol=2e-4, rtol=1e-2)


def test_no_available_kernel_warns_of_each_backends_reason():
    query = torch.ones(1, 1, 4, 8, device="cuda")
    with pytest.warns() as warned, pytest.raises(RuntimeError, match="No available kernel"):
        on(FLASH)(query, query, query)
    assert "to all be of dtype: {Half, BFloat16}" in " ".join(str(each.message) for each in warned)


def as_meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def layouts(results):
    """Of the results that have any."""
    tensors = [each for each in results if torch.is_tensor(each) and each.dim() > 1]
    return [[(n, s) for n, s in zip(x.shape, x.stride(), strict=True) if n > 1] for x in tensors]


LAYOUTS = {
    "contiguous": lambda x: x,
    "heads first": lambda x: x.transpose(-2, -3).contiguous().transpose(-2, -3),
    "sliced": lambda x: torch.stack([x, x, x], -3).select(-3, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    "name", ["flash", "packed flash", "efficient", "sdpa flash", "sdpa efficient", "sdpa cudnn"]
)
def test_results_and_gradients_have_the_meta_kernels_strides(name, layout):
    aten, edges = torch.ops.aten, torch.tensor([0, 3, 8], dtype=torch.int32, device="cuda")
    x = layout(torch.randn((8, 4, 16) if "packed" in name else (2, 8, 4, 16)).cuda().half())
    op, *rest = {
        "flash": (aten._flash_attention_forward, None, None, 8, 8, 0.0, True, False),
        "packed flash": (aten._flash_attention_forward, edges, edges, 5, 5, 0.0, True, False),
        "efficient": (aten._efficient_attention_forward, None, None, None, 8, 8, 0.0, 1, True),
        "sdpa flash": (aten._scaled_dot_product_flash_attention,),
        "sdpa efficient": (aten._scaled_dot_product_efficient_attention, None, True),
        "sdpa cudnn": (aten._scaled_dot_product_cudnn_attention, None, True),
    }[name]

    def run(convert):
        inputs = [convert(x).requires_grad_() for _ in range(3)]
        results = op(*inputs, *[convert(a) if torch.is_tensor(a) else a for a in rest])
        return layouts(
            [*results, *torch.autograd.grad(results[0], inputs, torch.ones_like(results[0]))]
        )

    expected = run(as_meta)
    if name == "efficient":  # under the referee, CUDA's gradients are contiguous whatever meta says
        expected[-3:] = layouts([x.contiguous()] * 3)
    assert run(torch.Tensor.detach) == expected


def test_varlen_attn_on_a_paged_cache_and_into_a_given_tensor():
    from torch.nn.attention import varlen

    if not hasattr(varlen, "varlen_attn_out"):
        pytest.skip("this torch has neither")
    q, pages = (torch.randn(size, device="cuda").half() for size in [(3, 2, 16), (3, 256, 2, 16)])
    edges, used, table = (
        torch.tensor(each, dtype=torch.int32, device="cuda")
        for each in ([0, 1, 3], [300, 5], [[2, 0], [1, -1]])
    )
    keys = [torch.cat([pages[2], pages[0]])[:300], pages[1, :5]]
    expected = [
        F.scaled_dot_product_attention(*[x.transpose(0, 1) for x in (rows, key, key)])
        for rows, key in zip(q.split([1, 2]), keys, strict=True)
    ]
    out = torch.empty_like(q)
    with torch.no_grad():
        varlen.varlen_attn_out(
            out, q, pages, pages, edges, None, 2, 300, seqused_k=used, block_table=table
        )
    torch.testing.assert_close(out, torch.cat(expected, 1).transpose(0, 1), atol=2e-3, rtol=2e-3)


@pytest.mark.skipif(not VARLEN_TRAINS_ON_CUDNN, reason="this torch's own call is faulty")
def test_varlen_attn_through_cudnn_equals_flash(monkeypatch):
    from torch.nn.attention import varlen

    q = torch.randn(140, 2, 16, device="cuda", dtype=torch.half, requires_grad=True)
    edges, results = torch.tensor([0, 130, 140], dtype=torch.int32, device="cuda"), []
    for uses_cudnn in (False, True):
        monkeypatch.setattr(varlen, "_should_use_cudnn", lambda index, chosen=uses_cudnn: chosen)
        out = varlen.varlen_attn(q, q, q, edges, edges, 130, 130)
        results.append((out, torch.autograd.grad(out.sum(), q)))
    torch.testing.assert_close(*results)


def test_each_backend_warns_once_that_it_is_not_deterministic():
    source = """
        import torch
        from torch.nn.attention import SDPBackend, sdpa_kernel
        torch.use_deterministic_algorithms(True, warn_only=True)
        q = torch.randn(1, 2, 16, 16, device="cuda", dtype=torch.half, requires_grad=True)
        for backend in [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION] * 2:
            with sdpa_kernel(backend):
                torch.nn.functional.scaled_dot_product_attention(q, q, q).sum().backward()
    """
    said = python("-W", "always", "-c", textwrap.dedent(source)).stderr
    for name in ("Flash Attention", "Memory Efficient attention"):
        assert said.count(f"{name} defaults to a non-deterministic") == 1
