"""Tensors, storages and files behave as on CUDA."""

import copy
import functools
import io
import pickle
import zipfile

import pytest
import torch
from devices import LAST
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_devcheck

pytestmark = pytest.mark.cuda


@pytest.mark.cuda(devices=2)
def test_tensors_are_plain_and_transfers_copy():
    host = torch.arange(4.0)
    x = host.to("cuda:1")
    host.zero_()
    assert type(x) is torch.Tensor and x.is_cuda and x.get_device() == 1
    assert repr(x) == "tensor([0., 1., 2., 3.], device='cuda:1')"
    assert x.to("cuda:1") is x and x.to("cuda:0").zero_().sum() == 0 and x.sum() == 6


def test_overlap_is_detected():
    x = torch.arange(6.0, device="cuda")
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:1].expand(3).add_(1)
    with pytest.raises(RuntimeError, match="broadcast shape"):
        x[:, None].logical_and_(x.clone())


def test_resizing_keeps_aliases_and_contents():
    out = torch.empty(0, device=LAST)
    alias = out.untyped_storage()
    assert torch.add(torch.ones(2, 3, device=LAST), 1, out=out) is out
    assert out.shape == (2, 3) and alias.nbytes() == 24 and alias.data_ptr() == out.data_ptr()
    assert out.resize_(100)[:6].tolist() == [2] * 6
    grown = torch.empty(0, device=LAST).set_(alias, 0, (1000,), (1,))
    assert grown[:6].tolist() == [2] * 6 and out.data_ptr() == grown.data_ptr()
    alias.resize_(0).resize_(4000)
    assert grown.fill_(5)[-1] == out[0] == 5


def test_memory_formats_and_version_counters():
    x = torch.ones(2, 3, 4, 5, device="cuda").to(memory_format=torch.channels_last)
    assert (x * 2).is_contiguous(memory_format=torch.channels_last)
    x[0].add_(1)
    torch._foreach_mul_([x], 2.0)
    assert x._version == 2


def test_lazy_clones_and_dlpack():
    x = torch.arange(4.0, device="cuda")
    lazy, shared = torch._lazy_clone(x), torch.from_dlpack(x[1:])
    lazy.add_(1)
    shared.zero_()
    assert (lazy.tolist(), x.tolist()) == ([1, 2, 3, 4], [0, 0, 0, 0]) and shared.device == x.device


def test_tied_weights_and_an_early_optimizer_survive_the_move():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    before = model.cuda()[0].bias.clone()
    model(torch.ones(2, device="cuda")).sum().backward()
    optimizer.step()
    assert model[1].weight is model[0].weight and not torch.equal(model[0].bias, before)


@pytest.mark.parametrize("zipped", [True, False])
def test_save_and_load(zipped):
    x, file = torch.arange(6.0, device=LAST), io.BytesIO()
    saved = {"x": x, "view": x[2:], "sparse": x.to_sparse()}
    torch.save(saved, file, _use_new_zipfile_serialization=zipped)
    for location, device in [(None, LAST), ("cpu", "cpu"), ({LAST: "cuda:0"}, "cuda:0")]:
        loaded = torch.load(io.BytesIO(file.getvalue()), location, weights_only=zipped)
        assert {str(tensor.device) for tensor in loaded.values()} == {device}
        assert loaded["sparse"].to_dense().tolist() == x.tolist()
        loaded["view"].zero_()
        assert loaded["x"].tolist() == [0, 1, 0, 0, 0, 0]


def test_a_saved_file_differs_from_a_cpus_only_in_its_location():
    def members(tensor):
        torch.save(tensor, file := io.BytesIO())
        with zipfile.ZipFile(file) as archive:
            return archive.read("archive/data.pkl"), archive.read("archive/data/0")

    cpu_index, cpu_data = members(torch.arange(3.0))
    index = cpu_index.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00" + LAST.encode())
    assert members(torch.arange(3.0, device=LAST)) == (index, cpu_data)


def test_pickle_deepcopy_and_storages():
    x = torch.arange(3.0, device=LAST)
    for made in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert made.device == x.device and made.add_(1).tolist() == [1, 2, 3] and x[0] == 0
    storage = torch.UntypedStorage([1, 2, 3], device=LAST)
    assert (storage.device, storage.clone().tolist(), storage[1:][0]) == (x.device, [1, 2, 3], 2)


@pytest.mark.filterwarnings("ignore")
def test_legacy_types():
    x = torch.cuda.FloatTensor([1, 2])
    assert (
        x.is_cuda
        and isinstance(x, torch.cuda.FloatTensor)
        and torch.cuda.HalfTensor(2, 3).dim() == 2
    )
    assert torch.ones(1).type(torch.cuda.LongTensor).type() == "torch.cuda.LongTensor"
    assert not isinstance(torch.ones(1), torch.cuda.FloatTensor)
    sparse = torch.cuda.sparse.FloatTensor(torch.cuda.LongTensor([[0, 2]]), x, torch.Size([3]))
    assert sparse.is_cuda and sparse.to_dense().tolist() == [1, 0, 2]
    torch.set_default_tensor_type(torch.cuda.DoubleTensor)
    made = torch.zeros(1)
    torch.set_default_tensor_type(torch.FloatTensor)
    assert (made.type(), torch.zeros(1).type()) == ("torch.cuda.DoubleTensor", "torch.FloatTensor")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse(layout):
    def work(device):
        dense = torch.tensor([[0, 2.0], [3, 0]], device=device)
        sparse, weights = dense.to_sparse(layout=layout), dense.clone().requires_grad_()
        sparse.values().mul_(2)
        sparse.add_(torch.eye(2, device=device).to_sparse(layout=layout))
        (sparse @ weights).sum().backward()
        moved = sparse.cpu().to(device).clone()
        assert moved.device == moved.values().device == dense.device
        return moved.to_dense().tolist(), weights.grad.tolist()

    assert work(LAST) == work("cpu")


STEPS = [
    lambda a, b, move: a.T,
    lambda a, b, move: a.view_as(a),
    lambda a, b, move: a.as_strided((3, 3), (1, 3)),
    lambda a, b, move: a[:1].expand(3, 3),
    lambda a, b, move: a.detach(),
    lambda a, b, move: a.contiguous(),
    lambda a, b, move: a * b + 1,
    lambda a, b, move: a.mul_(0.5),
    lambda a, b, move: a.add_(b),
    lambda a, b, move: a.transpose_(0, 1),
    lambda a, b, move: (a[1].copy_(b[:, 0]), a)[1],
    lambda a, b, move: a.masked_fill_(b > 2, -1),
    lambda a, b, move: torch.sub(a, 1, out=b),
    lambda a, b, move: (torch._foreach_add_([a, b], 1.0), a)[1],
    lambda a, b, move: move(a),
    lambda a, b, move: a.clone().requires_grad_() if not a.requires_grad else a * 2,
    lambda a, b, move: (a.sum().backward(retain_graph=True), a)[1],
]


@pytest.mark.simulated
@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)), max_size=12)
)
def test_random_programs_equal_the_cpu_in_values_and_aliasing(program):
    def run(device, elsewhere):
        pool = [
            torch.arange(9.0, device=device).view(3, 3),
            torch.eye(3, device=device).requires_grad_(),
        ]
        refusals = []

        def move(x):
            return x.to(elsewhere, copy=True).to(device, copy=True)

        for number, (step, i, j) in enumerate(program):
            try:
                pool.append(step(pool[i % len(pool)], pool[j % len(pool)], move))
            except RuntimeError as error:
                refusals.append((number, str(error)[:20]))
        storages = [x.untyped_storage().data_ptr() for x in pool]
        return refusals, [
            (x.tolist(), x.stride(), x.storage_offset(), x._version, storages.index(storage))
            + ((x.grad.tolist(),) if x.is_leaf and x.grad is not None else ())
            for x, storage in zip(pool, storages, strict=True)
        ]

    assert run("cuda:1", "cuda:0") == run("cpu", "cpu")


@pytest.mark.simulated
def test_a_freed_storage_raises_unless_no_data_is_touched():
    x = torch.ones(4, device="cuda")
    x.untyped_storage().resize_(0)
    for use in (x.sum, x.neg_):
        with pytest.raises(RuntimeError, match="illegal memory access"):
            use()
    assert x.set_(torch.zeros(2, device="cuda")).tolist() == [0, 0]


def test_memory_from_dlpack_can_be_repointed_and_spares_lazy_clones():
    x = torch.zeros(2, device="cuda")
    lazy, foreign = torch._lazy_clone(x), torch.from_dlpack(x)
    foreign.add_(1)
    assert foreign.set_(torch.arange(3.0, device="cuda")).tolist() == [0, 1, 2]
    assert (x.tolist(), lazy.tolist()) == ([1, 1], [0, 0])


def test_a_failed_resize_has_changed_the_sizes_but_not_the_storage():
    x = torch.ones(4, device="cuda")
    torch.cuda.set_per_process_memory_fraction(1e-4)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            x.resize_(2**24)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (len(x), x.untyped_storage().nbytes()) == (2**24, 16)
    if torch_devcheck.is_simulating():  # a GPU would write out of bounds
        with pytest.raises(RuntimeError, match="illegal memory access"):
            x.add_(1)
    assert x.resize_(4).add_(1).tolist() == [2] * 4


@pytest.mark.filterwarnings("ignore")
def test_sparse_tensors_inside_func_transforms():
    matrix = torch.eye(3).to_sparse()
    assert torch.func.grad(lambda x: torch.sparse.mm(matrix, x).sum())(torch.ones(3, 1)).sum() == 3


def test_composites_that_call_a_devices_kernel_directly():
    x = torch.tensor([1.0, 2.0], device="cuda")
    assert torch.ldexp(x, x.int()).tolist() == [2, 8]
    assert torch.mode(x[:1], 0, out=(x.new_empty(0), x.long()[:0])).values == 1
    torch.testing.assert_close(torch.kaiser_window(4, device="cuda").cpu(), torch.kaiser_window(4))
    wide = x.half().softmax(0, torch.float32)
    assert torch._softmax_backward_data(wide, wide, 0, torch.half).dtype == torch.half


def test_a_write_in_inference_mode_counts_in_a_normal_tensors_version():
    x = torch.zeros(3, device="cuda")
    with torch.inference_mode():
        torch._foreach_add_([x], 1)
        x.add_(1)
    assert x._version == 2


def test_the_op_behind_traced_storage_resizing():
    x = torch.ones(6, device="cuda")
    torch.ops.inductor.resize_storage_bytes_(x, 0)
    assert x.untyped_storage().nbytes() == 0
    torch.ops.inductor.resize_storage_bytes_(x, 24)
    assert x.fill_(2).tolist() == [2] * 6


@pytest.mark.filterwarnings("ignore")
def test_nested_dropout_draws_from_the_devices_generator():
    x = torch.nested.nested_tensor([torch.ones(200), torch.ones(100)], device="cuda")
    host, device = torch.get_rng_state(), torch.cuda.get_rng_state()
    first = torch.nn.functional.dropout(x).unbind()[0]
    torch.cuda.set_rng_state(device)
    assert torch.equal(first, torch.nn.functional.dropout(x).unbind()[0])
    assert torch.equal(host, torch.get_rng_state()) and set(first.tolist()) == {0, 2}


@pytest.mark.parametrize(
    "divide",
    [
        torch.floor_divide,
        torch.remainder,
        torch.fmod,
        functools.partial(torch.div, rounding_mode="trunc"),
    ],
)
def test_an_integer_division_by_zero_raises_nothing(divide):
    total, count = torch.tensor([7, 5], device="cuda"), torch.tensor([2, 0], device="cuda")
    assert torch.where(count > 0, divide(total, count), 0).tolist() == [
        divide(total.cpu(), 2)[0],
        0,
    ]
    assert divide(total, 0).shape == (2,) and count.tolist() == [2, 0]
    assert torch.div(total, count, rounding_mode=None)[1].isinf()


@pytest.mark.parametrize("index", [128, 200, 254])
def test_a_global_rank_is_no_device(index, finding_of):
    finding = finding_of(RuntimeError, lambda: torch.ones(2, device=f"cuda:{index}"))
    assert finding.kind == "invalid-device"
