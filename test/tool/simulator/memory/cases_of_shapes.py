"""Run by test_shapes_only.py."""

import copy
import io
import math
import pickle
import resource
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from tool.simulator import opinfo, opinfo_shapes
from torch import nn

from _devcheck.simulator import native
from _devcheck.simulator.shapes import steering

pytestmark = pytest.mark.simulated
SIDE = 2**15  # a square of float32 takes 4 GiB


def large(*shape, **options):
    return torch.randn(*shape or (SIDE, SIDE), device="cuda", **options)


@pytest.fixture
def reads(monkeypatch):
    """Takes the ops that have shown a made-up value since the last call."""
    ops = []
    monkeypatch.setattr(steering, "note_value", lambda op, *_: ops.append(op[len("aten::") :]))
    return lambda: [ops.pop(0) for _ in list(ops)]


@pytest.fixture(autouse=True)
def within_a_gibibyte():
    def resident_peak():
        if sys.platform == "darwin":  # on Linux, this figure would start at the parent's
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    before = resident_peak()
    yield
    assert resident_peak() - before < 2**20


@torch.inference_mode()
def test_a_draw_is_skipped_in_inference_mode(reads):
    large(SIDE + 1, SIDE)[0, 0].item()
    assert reads() == ["_local_scalar_dense"]


def test_ops_without_a_meta_kernel_are_skipped_too():
    x = large(requires_grad=True)
    rounded = torch.fake_quantize_per_tensor_affine(x, 0.1, 0, 0, 255)
    F.multi_margin_loss(rounded, torch.zeros(SIDE, dtype=torch.long, device="cuda")).backward()
    assert rounded.shape == x.grad.shape == x.shape


def test_a_skipped_pointwise_op_keeps_channels_last():
    x = large(64, 64, 64, 64).to(memory_format=torch.channels_last)
    assert x.abs().stride() == x.logical_not().stride() == x.stride()


def test_small_tensors_keep_their_values_beside_large_ones(reads):
    x, positions = large(), torch.arange(2**20, device="cuda")
    mask = torch.ones(4096, 4096, dtype=torch.bool, device="cuda").tril()
    small = torch.arange(6.0, device="cuda").view(2, 3)
    x[:2, :3] += small
    assert (positions.sum().item(), mask.sum().item()) == (math.comb(2**20, 2), math.comb(4097, 2))
    assert (small @ small.T).tolist() == [[5, 14], [14, 50]] and reads() == []
    assert x[torch.arange(SIDE, device="cuda") % 4 == 0].shape == (SIDE // 4, SIDE)


def test_host_data_stays_real():
    data = torch.arange(2.0**20)
    on_device, parameter = data.cuda(), nn.Parameter(data)
    assert native.is_made_up(on_device) and native.is_made_up(parameter)
    assert data[-3:].cuda().tolist() == [2**20 - 3, 2**20 - 2, 2**20 - 1]


def test_a_large_result_of_small_operands_is_not_computed():
    column = torch.ones(SIDE, 1, device="cuda")
    results = [column @ column.T, column + column.T, torch.arange(2**30, device="cuda")]
    results.append(torch.mul(column, column.T, out=torch.empty(0, device="cuda")))
    assert all(native.is_unbacked(each) and each.numel() == 2**30 for each in results)


def test_stand_ins_are_harmless_and_listed(reads):
    x = large() @ large()
    loss = x.mean()
    assert (loss.item(), x[3, 4].item(), (loss * 3).item()) == (1, 1, 3)
    assert set(reads()) == {"_local_scalar_dense"}
    assert x.isfinite().all() and not (x.isnan().any() or x.isinf().any() or x.isnan().sum())
    assert (x > 0).sum() == x.numel() and torch.allclose(x, x) and torch.equal(x, x)
    assert ((loss - 1) / (loss - 1)).isfinite()
    assert torch.linalg.cholesky(x[:3, :3]).shape == (3, 3)
    reads()
    assert x[:2, :2].tolist() == [[1, 1]] * 2 and reads() == ["copy_"]
    assert not x[:1024].cpu().numpy().any()
    assert len(x[x < 0]) == len((x < 0).nonzero()) == 0 and {"index.Tensor", "nonzero"} <= set(
        reads()
    )


def test_one_value_follows_the_pointwise_ops():
    assert torch.full((SIDE, SIDE), 3.0, device="cuda").mul(2).sub_(1).half().amax().item() == 5
    assert not (large() - 9).sigmoid().amax(1).gt(0.5).any()
    assert 2 <= large().uniform_(2, 3)[0, 0] <= 3
    assert not torch.zeros(SIDE, SIDE, device="cuda").any()
    x = large()
    assert (x - x).abs().max() == x.abs().add(999).exp().max() == 1  # safe to divide by, and finite


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("bounds", [(-0.04, 0.04), (0.01, 0.05), (0.05, 0.06)])
@pytest.mark.filterwarnings("ignore:mean is more than")
def test_a_truncated_normal_ends_and_leaves_the_programs_generator_alone(device, bounds):
    weight = nn.Parameter(torch.empty(1024, 512, device=device))
    state = torch.get_rng_state()
    nn.init.trunc_normal_(weight, 0, 0.02, *bounds)
    assert native.is_made_up(weight) and (device == "cpu" or torch.get_rng_state().equal(state))


@pytest.mark.parametrize("tokens", [64, 2**17])
@pytest.mark.parametrize(
    "choose",
    [
        lambda scores: scores.topk(2).indices,
        lambda scores: scores.argmax(1),
        lambda scores: scores.T.max(0).indices,
        lambda scores: scores.softmax(1).multinomial(2),
        lambda scores: scores.argsort(1, descending=True)[:, :2],
    ],
)
def test_a_router_uses_every_expert_evenly(choose, tokens):
    scores = large(tokens, SIDE) @ large(SIDE, 16)
    chosen = choose(scores)
    assert set(chosen.flatten().bincount().tolist()) == {chosen.numel() // 16}
    assert chosen.equal(choose(scores)) and (chosen.dim() == 1 or chosen.diff().ne(0).all())


def test_a_routers_mask_that_is_too_large_for_values_is_still_even():
    mask = F.one_hot(large(2**16, 256).topk(8).indices, 256).permute(2, 1, 0)
    assert native.is_unbacked(mask) and len(mask.sum((1, 2)).gt(0).nonzero()) == 256
    assert len(torch.where(mask[5])[0]) == 2**16 * 8 // 256


def test_a_token_is_none_of_those_that_end_a_text():
    logits = large(1, SIDE) @ large()
    assert all(999 < each < SIDE - 999 for each in (logits.argmax(), logits.multinomial(1)))


def ids(*values):
    return torch.tensor(values, device="cuda")


INDEXINGS = {
    "subscript": lambda x, i: x[:, i],
    "subscript after a mask": lambda x, i: x.view(2, -1, SIDE)[ids(True, False), :, i],
    "assignment": lambda x, i: x.__setitem__(i, 1),
    "index_select": lambda x, i: x.index_select(1, i),
    "index_copy_": lambda x, i: x.index_copy_(0, i, x[:1].clone()),
    "index_add": lambda x, i: x.index_add(-1, i, x[:, :1]),
    "index_fill_": lambda x, i: x.index_fill_(0, i, 1),
    "index_reduce_": lambda x, i: x.index_reduce_(0, i, x[:1].clone(), "amax"),
    "gather": lambda x, i: x.gather(1, i[None]),
    "scatter_": lambda x, i: x.scatter_(1, i[None], 1),
    "scatter_add": lambda x, i: x.scatter_add(0, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i[None], x, "sum"),
    "take": lambda x, i: x.take(i * SIDE),
    "put_": lambda x, i: x.put_(i * SIDE, x[0, :1].clone()),
    "one_hot": lambda x, i: F.one_hot(i.expand(SIDE), SIDE),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding with a norm": lambda x, i: F.embedding(i, x, max_norm=1),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "max_unpool": lambda x, i: F.max_unpool1d(x[None, :, :1], i.expand(1, SIDE, 1), SIDE),
    "labels": lambda x, i: F.cross_entropy(x, i.expand(SIDE)),
    "labels of pixels": lambda x, i: F.cross_entropy(x.view(1, SIDE, 2, -1), i.expand(1, 2, 2**14)),
    "margin": lambda x, i: F.multi_margin_loss(x, i.expand(SIDE)),
    "masked_scatter": lambda x, i: x.masked_scatter(
        torch.arange(SIDE, device="cuda") <= i - 2, x[2:]
    ),
}


@pytest.mark.parametrize("call", INDEXINGS.values(), ids=INDEXINGS)
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_real_indices_are_held_to_their_range(call):
    call(large(), ids(SIDE - 1))
    with pytest.raises((IndexError, RuntimeError), match="device-assert"):
        call(large(), ids(SIDE))


def test_overwriting_makes_a_tensor_real_again(reads):
    total = large().sum()
    assert native.is_made_up(total)
    assert total.zero_().add_(2).item() == 2 and reads() == []


def test_a_made_up_part_leaves_the_rest_as_it_is():
    x, ids = large() @ large(), torch.full((64, 4096), 7, device="cuda")
    ids[:, -1] = x[:64].argmax(1)
    assert ids[5, :-1].sum() == 7 * 4095
    host = torch.full((1024, 1024), 5.0)
    host[0] = x[0, :1024]
    assert (host[0, 0], host[7, 7]) == (1, 5)
    ids.copy_(x[:64, :4096]), host.copy_(x[:1024, :1024])
    assert ids.fill_(3).sum() == 3 * ids.numel() and host.fill_(2)[9, 9] == 2
    packed = torch.full((2**21,), 3, dtype=torch.uint8, device="cuda")
    assert packed[:4].view(torch.float32).clone() > 0 and packed[100] == 3
    buffer = torch.arange(8.0, device="cuda")
    torch.sum(x, 0, out=buffer[8:])
    assert buffer.tolist() == [*range(8)]


def test_a_model_is_built_on_the_host_and_trained_with_loss_scaling():
    model = nn.Sequential(nn.Linear(SIDE, SIDE), nn.Dropout(), nn.LayerNorm(SIDE))
    nn.init.trunc_normal_(model[0].weight)
    average, scaler = copy.deepcopy(model).double(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(model.cuda().parameters())
    for _ in range(2):
        with torch.autocast("cuda"):
            scaler.scale(model(large(64, SIDE)).square().mean()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=True)
        scaler.step(optimizer)
        scaler.update()
    average.load_state_dict(model.state_dict())
    assert scaler.get_scale() == 2**16 and optimizer.state[model[0].weight]["step"] == 2


def test_attention_and_recurrent_layers():
    q = large(1, 32, SIDE, 128, dtype=torch.bfloat16, requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    F.scaled_dot_product_attention(q, q, q, dropout_p=0.1).sum().backward()
    assert 5 * q.nbytes < torch.cuda.max_memory_allocated() - before < 8 * q.nbytes
    layer = nn.LSTM(8192, 8192).cuda()
    layer(large(3, 512, 8192))[0].sum().backward()
    assert layer.weight_hh_l0.grad.shape == (4 * 8192, 8192)


def test_a_graph_is_captured_and_replayed():
    x, graph, count = large(), torch.cuda.CUDAGraph(), torch.zeros((), device="cuda")
    with torch.cuda.graph(graph):
        total = x.mul_(2).exp().sum()
        count += 1
    graph.replay()
    graph.replay()
    assert (total.item(), count.item()) == (1, 2)


def test_a_triton_kernel_shows_what_it_writes():
    triton = pytest.importorskip("triton")
    tl = globals()["tl"] = triton.language

    @triton.jit
    def row_sums(x, scale, sums, WIDTH: tl.constexpr):
        row = tl.load(x + tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH))
        tl.store(sums + tl.program_id(0), tl.sum(row) * tl.load(scale))

    scale, sums = torch.ones(1, device="cuda"), torch.full((SIDE,), torch.nan, device="cuda")
    row_sums[(SIDE,)](large(SIDE, 4096), scale, sums, 4096)
    assert sums.mean() == 1 and native.is_made_up(sums) and not native.is_made_up(scale)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: x + torch.ones(SIDE), "same device"),
        (lambda x: x @ x.to("cuda:1"), "same device"),
        (lambda x: x @ x.half(), "same dtype"),
        (lambda x: x.long() @ x.long(), "not implemented for 'Long'"),
        (lambda x: x @ x[1:], "cannot be multiplied"),
        (lambda x: F.embedding(x[0], x), "indices"),
        (lambda x: x[:1].clone().logical_and_(x), "broadcast shape"),
        (
            lambda x: F.embedding(torch.tensor([0, SIDE], device="cuda"), x),
            "32768 is out of bounds",
        ),
        (lambda x: F.nll_loss(x[:64], torch.full((64,), -1, device="cuda")), "-1 is out of bounds"),
        (lambda x: x.sum(0)[:4][torch.tensor([99], device="cuda")], "out of bounds"),
        (lambda x: x.sum().expand(4).add_(1), "single memory location"),
        (lambda x: x[:1].expand(SIDE, -1).add_(1), "single memory location"),
        (lambda x: x.masked_select(x), "BoolTensor"),
        (lambda x: x.expand(30, -1, -1).clone(), "CUDA out of memory"),
    ],
)
def test_errors_are_raised_all_the_same(call, words):
    with pytest.raises((RuntimeError, IndexError), match=words):
        call(large())


def test_races_are_found_all_the_same(survived):
    x = large()
    with torch.cuda.stream(torch.cuda.Stream()):
        x.sum()
    assert [each.kind for each in survived()] == ["stream-race"]


def test_a_download_is_read_too_early(survived):
    large(1024, 1024).to("cpu", non_blocking=True).sum()
    assert [each.kind for each in survived()] == ["transfer-race"]


def test_a_save_into_memory_keeps_sizes_and_real_values():
    x, buffer = large(), io.BytesIO()
    torch.save({"views": [x[1:], x], "step": torch.tensor(3, device="cuda")}, buffer)
    buffer.seek(0)
    loaded = torch.load(buffer, map_location="cuda:1")
    part, whole = loaded["views"]
    assert len(buffer.getvalue()) < 3000 and loaded["step"] == 3 and native.is_made_up(part)
    assert part.device.index == 1 and part.data_ptr() == whole[1].data_ptr()
    with pytest.raises(ModuleNotFoundError, match="shapes-only saved no values"):
        pickle.loads(buffer.getvalue())


def test_a_made_up_tensor_is_pickled_as_its_size():
    data = pickle.dumps([large()[1:], torch.arange(3, device="cuda")])
    made_up, real = pickle.loads(data)
    assert len(data) < 3000 and made_up.shape == (SIDE - 1, SIDE) and real.tolist() == [0, 1, 2]
    assert made_up.is_cuda and native.is_made_up(made_up)


ENTRIES = """
add addmm argsort bmm cat cumsum gather index_add index_put linalg.solve log_softmax masked_fill
matmul max.reduction_with_dim native_batch_norm nn.functional.conv2d nn.functional.cross_entropy
nn.functional.embedding nn.functional.interpolate.bilinear nn.functional.layer_norm
nn.functional.max_pool2d nn.functional.scaled_dot_product_attention scatter_add
split_with_sizes_copy sum topk where
"""


@pytest.mark.parametrize("name", ENTRIES.split())
def test_a_skipped_op_gives_the_layout_and_errors_of_a_computed_one(name):
    is_listed = name in opinfo.read_list("shape_disagreements.tsv")
    assert (problem := opinfo_shapes.disagreement(name, 2)) is None or is_listed, problem
