"""The stand-in for flash-attn: its values against plain attention, and its refusals."""

import itertools

import pytest
import torch
from support import PYTEST, RUN
from torch.testing import assert_close

import torch_devcheck

pytestmark = pytest.mark.simulated


def sample(*shape, **options):
    options = {"device": "cuda", "dtype": torch.half, "requires_grad": True, **options}
    return torch.randn(shape, **options)


def offsets(*lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")


def plain(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None):
    """One sequence of (length, heads, size), a query and a head at a time."""
    rows, (left, right) = [], window_size
    for i, head in itertools.product(range(len(q)), range(q.size(1))):
        own, shared = i + len(k) - len(q), head // (q.size(1) // k.size(1))
        last = own if causal else len(k) if right < 0 else own + right
        seen = [j for j in range(len(k)) if j <= last and (left < 0 or j >= own - left)]
        scores = k[seen, shared].float() @ q[i, head].float() / q.size(2) ** 0.5
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        if alibi_slopes is not None:
            scores = scores - alibi_slopes[head] * (own - torch.tensor(seen).cuda()).abs()
        rows.append(scores.softmax(0) @ v[seen, shared].float())
    return torch.stack(rows).view(q.shape).to(q.dtype)


def assert_same(actual, expected, *inputs):
    grads = [
        torch.autograd.grad(out.sin().sum(), inputs) if inputs else () for out in (actual, expected)
    ]
    assert_close((actual, grads[0]), (expected, grads[1]), atol=0.01, rtol=0.01)


@pytest.fixture(params=["full", "causal", "window", "softcap", "alibi"])
def options(request):
    torch.manual_seed(0)
    return {
        "full": {},
        "causal": {"causal": True},
        "window": {"window_size": (1, 1)},
        "softcap": {"softcap": 0.5, "causal": True},
        "alibi": {"alibi_slopes": torch.rand(4, device="cuda"), "window_size": (2, -1)},
    }[request.param]


@pytest.mark.parametrize(("queries", "keys", "size"), [(3, 5, 8), (4, 2, 12)])
def test_batches(flash, options, queries, keys, size):
    q, kv = sample(2, queries, 4, size), sample(2, keys, 2, 2, size)
    expected = torch.stack([plain(q[i], kv[i, :, 0], kv[i, :, 1], **options) for i in range(2)])
    assert_same(flash.flash_attn_kvpacked_func(q, kv, **options), expected, q, kv)


def test_packed_rows(flash, options):
    qkv = sample(7, 3, 4, 8)
    expected = torch.cat([plain(*part.unbind(1), **options) for part in qkv.split([2, 5])])
    actual = flash.flash_attn_varlen_qkvpacked_func(qkv, offsets(2, 5), 5, **options)
    assert_same(actual, expected, qkv)


@pytest.mark.parametrize("is_paged", [False, True])
@torch.no_grad()
def test_the_cache_is_extended_in_place(flash, options, is_paged):
    q, new, old = sample(2, 2, 4, 8), sample(2, 2, 2, 2, 8), sample(2, 2, 3, 2, 8)
    cache = torch.full((2, 2, 256, 2, 8), torch.nan, dtype=torch.half, device="cuda")
    used, slots = offsets(1, 2)[1:], offsets(1).flip(0)
    for row, count in enumerate([1, 3]):
        cache[:, 1 - row, :count] = old[:, row, :count]
    where = {"block_table": slots[:, None]} if is_paged else {"cache_batch_idx": slots}
    out = flash.flash_attn_with_kvcache(q, *cache, *new, cache_seqlens=used, **where, **options)
    for row, count in enumerate([1, 3]):
        whole = torch.cat([old[:, row, :count], new[:, row]], 1)
        assert torch.equal(cache[:, 1 - row, : count + 2], whole)
        assert_same(out[row], plain(q[row], *whole, **options))


def test_a_sequence_must_fit_its_cache(flash):
    q, cache = sample(1, 1, 1, 8), sample(2, 1, 4, 1, 8)
    with torch_devcheck.forbid_sync():
        flash.flash_attn_with_kvcache(q, *cache, q, q, cache_seqlens=3)
    for new, used in [((q, q), 4), ((), 5)]:
        with pytest.raises(RuntimeError, match=r"(?s)5 keys.*room for 4.*error\[out-of-bounds"):
            flash.flash_attn_with_kvcache(q, *cache, *new, cache_seqlens=used)


def test_rotary_embeddings_turn_pairs(flash):
    x, angles = sample(2, 3, 1, 6, dtype=torch.float), torch.rand(5, 2, device="cuda")
    rotate = flash.layers.rotary.apply_rotary_emb
    turned = rotate(x, angles.cos(), angles.sin(), interleaved=True, seqlen_offsets=2)
    pairs = torch.complex(x[..., 0:4:2], x[..., 1:4:2]) * (1j * angles[2:, None]).exp()
    assert_close(turned, torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., 4:]], -1))


def test_padding_helpers(flash):
    x, mask = sample(2, 3, 4), torch.tensor([[0, 1, 1], [1, 0, 0]], device="cuda")
    rows, indices, edges, longest, used = flash.bert_padding.unpad_input(x, mask)
    assert (edges.tolist(), edges.dtype, longest, used.tolist()) == (
        [0, 2, 3],
        torch.int32,
        2,
        [2, 1],
    )
    assert_same(flash.bert_padding.pad_input(rows, indices, 2, 3), x * mask[..., None], x)


def test_it_can_be_compiled_whole(flash):
    def attend(qkv, edges):
        return flash.flash_attn_varlen_qkvpacked_func(qkv, edges, 5, causal=True)

    qkv, edges = sample(7, 3, 4, 8), offsets(2, 5)
    assert_same(torch.compile(attend, fullgraph=True)(qkv, edges), attend(qkv, edges), qkv)


@pytest.mark.parametrize(
    ("size", "changes", "words"),
    [
        (8, {"dtype": torch.float32}, r"(?s)only support fp16 and bf16.*error\[unsupported-dtype"),
        (8, {"device": "cpu"}, r"(?s)from the 'CPU' backend.*error\[device-mismatch"),
        (264, {}, r"(?s)head dimension at most 256.*error\[unsupported-call"),
    ],
)
def test_refusals(flash, size, changes, words):
    with pytest.raises(RuntimeError, match=words):
        flash.flash_attn_qkvpacked_func(sample(1, 2, 3, 1, size, **changes))


def test_offsets_must_be_int32_on_the_gpu(flash):
    for edges, words in [(offsets(2).long(), "dtype int32"), (offsets(2).cpu(), "be on CUDA")]:
        with pytest.raises(RuntimeError, match=f"cu_seqlens_q must .*{words}"):
            flash.flash_attn_varlen_qkvpacked_func(sample(2, 3, 1, 8), edges, 2)


PROGRAM = """
import importlib.metadata, importlib.util
print(importlib.util.find_spec("flash_attn") is not None)
import flash_attn, torch
owners = importlib.metadata.packages_distributions()["flash_attn"]
print(importlib.metadata.version("flash-attn"), owners)
def test_it():
    flash_attn.flash_attn_qkvpacked_func(torch.ones(1, 2, 3, 1, 8).cuda().half())
test_it()
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "test_p.py").write_text(PROGRAM)


def test_libraries_find_it_before_torch_is_imported(sh, program):
    done = sh(f"{RUN} --stand-in flash_attn --gpu T4 test_p.py")
    assert done.stdout == "True\n2.8.3 ['flash_attn']\n"
    assert done.kinds == ["unsupported-gpu"] and "only supports Ampere" in done.stderr


def test_under_pytest(sh, program):
    assert "1 passed" in sh(f"{PYTEST} --devcheck-stand-in flash-attn test_p.py").stdout


def test_it_is_off_by_default_and_the_import_error_names_the_option(sh):
    done = sh(f"{RUN} s.py", "import flash_attn")
    assert done.returncode == 3 and "--stand-in flash-attn" in done.findings[0]["hint"]
    done = sh(f"{RUN} s.py", "try: import flash_attn\nexcept ImportError: torch.ones(1).cuda()")
    assert (done.returncode, done.findings) == (0, [])


def test_what_the_stand_in_lacks_is_not_blamed_on_the_program(sh):
    done = sh(f"{RUN} --stand-in flash-attn s.py", "import flash_attn.models")
    assert (done.returncode, done.kinds) == (3, ["not-simulated"])


def test_an_unknown_library(sh):
    done = sh(f"{RUN} --stand-in xformers s.py", "")
    assert done.returncode == 2 and "there is one for flash-attn" in done.stderr
