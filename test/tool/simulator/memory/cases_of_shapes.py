"""Run by test_shapes_only.py."""

import copy
import io
import math
import pickle
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from tool.simulator import opinfo, opinfo_shapes
from torch import nn

from _devcheck.simulator import native

pytestmark = pytest.mark.simulated
SIDE = 2**15  # a square of float32 takes 4 GiB


def large(*shape, **options):
    return torch.randn(*shape or (SIDE, SIDE), device="cuda", **options)


def reads():
    return [op.removeprefix("aten::") for _, op, _ in native.take_read_counts()]


@pytest.fixture(autouse=True)
def within_a_gibibyte():
    def resident_peak():
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    before = resident_peak()
    reads()
    yield
    assert resident_peak() - before < 2**20


def test_small_tensors_keep_their_values_beside_large_ones():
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
    assert all(native.is_hollow(each) and each.numel() == 2**30 for each in results)


def test_stand_ins_are_harmless_and_listed():
    x = large()
    loss = x.mean()
    assert (loss.item(), x[3, 4].item(), x.argmax().item(), (loss * 3).item()) == (1, 1, 0, 3)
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


def test_overwriting_makes_a_tensor_real_again():
    total = large().sum()
    assert native.is_made_up(total)
    assert total.zero_().add_(2).item() == 2 and reads() == []


def test_a_made_up_part_leaves_the_rest_as_it_is():
    x, ids = large(), torch.full((64, 4096), 7, device="cuda")
    ids[:, -1] = x[:64].argmax(1)
    assert ids[5].sum() == 7 * 4095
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
    assert len(data) < 2000 and made_up.shape == (SIDE - 1, SIDE) and real.tolist() == [0, 1, 2]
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
