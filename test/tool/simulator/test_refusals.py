"""Where CUDA's verdict or value is not the CPU's, for reasons other than placement."""

import contextlib
import ctypes

import pytest
import torch
import torch.nn.functional as F
from devices import LAST
from torch import nn
from torch.cuda import comm
from versions import CTC_LOSS_IS_DETERMINISTIC

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore")]


def ones(*sizes, **options):
    return torch.ones(sizes, device=LAST, **options)


@contextlib.contextmanager
def deterministic(**options):
    torch.use_deterministic_algorithms(True, **options)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def test_deterministic_mode_refuses_or_warns():
    def step():
        x = ones(1, 1, 4, 4, requires_grad=True)
        F.adaptive_avg_pool2d(x, 2).sum().backward()
        return x.grad.sum().item()

    words = "^adaptive_avg_pool2d_backward_cuda does not have a deterministic implementation"
    with deterministic(), pytest.raises(RuntimeError, match=words):
        step()
    with deterministic(warn_only=True), pytest.warns(UserWarning, match=f"{words}.*warn_only=True"):
        assert step() == 4
    with deterministic():
        assert F.avg_pool2d(ones(1, 1, 4, 4), 2).sum() == 4
        assert len(torch.bincount(ones(0).long())) == 0


@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "dropout": 0.5}, {"proj_size": 1}], ids=str
)
def test_cudnns_rules_for_recurrent_layers(options):
    layer, x = nn.LSTM(2, 2, **options).to(LAST), ones(3, 2, 2, requires_grad=True)

    def differentiate_twice():
        (slope,) = torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
        slope.square().sum().backward()

    with pytest.raises(NotImplementedError, match="derivative for '_cudnn_rnn_backward'"):
        differentiate_twice()
    hidden, cell = layer(x)[1]
    with pytest.raises(RuntimeError, match="rnn: cx is not contiguous"):
        layer(x, (hidden, cell.mT))
    layer.eval()
    with pytest.raises(RuntimeError, match="backward can only be called in training mode"):
        layer(x)[0].sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        differentiate_twice()
    assert layer.weight_ih_l0.grad.abs().sum() > 0


def test_a_recurrent_layer_under_bfloat16_autocast():
    with torch.autocast("cuda", torch.bfloat16):
        dtype = nn.GRU(2, 2).cuda()(ones(3, 1, 2).cuda())[0].dtype
    assert dtype == (torch.bfloat16 if torch.__version__ >= "2.16" else torch.float16)


def test_convolutions_keep_channels_last_only_through_cudnn():
    layout, x = torch.channels_last_3d, ones(2, 8, 4, 4, 4)
    layer = nn.Conv3d(8, 4, 3).to(LAST, memory_format=layout)
    assert layer(x).is_contiguous(memory_format=layout)
    with torch.backends.cudnn.flags(enabled=False):
        assert (
            nn.Conv2d(8, 4, 3)
            .to(LAST, memory_format=torch.channels_last)(x[..., 0])
            .is_contiguous()
        )


def test_the_devices_random_stream_is_not_the_cpus():
    torch.manual_seed(0)
    assert not torch.equal(torch.rand(8), torch.rand(8, device=LAST).cpu())


def test_lstsq_assumes_full_rank_matrix_by_matrix():
    a = torch.tensor([[[2.0, 0], [0, 4]], [[2, 0], [0, 0]]], device=LAST)
    solution = torch.linalg.lstsq(a, ones(2, 2, 1)).solution
    assert solution[0].tolist() == [[0.5], [0.25]] and not solution[1].isfinite().all()
    with pytest.raises(RuntimeError, match="other than `gels`"):
        torch.linalg.lstsq(a, ones(2, 2, 1), driver="gelsd")


@pytest.mark.parametrize("shape", [(2, 3, 3), (4, 2), (2, 4)])
def test_lu_without_pivoting(shape):
    torch.manual_seed(0)
    a = torch.rand(shape, dtype=torch.double).to(LAST) + 0.1
    permutation, lower, upper = torch.linalg.lu(a, pivot=False)
    torch.testing.assert_close(lower @ upper, a)
    assert permutation.numel() == 0 and upper.equal(upper.triu()) and lower.equal(lower.tril())
    assert torch.linalg.lu_factor_ex(a * 0, pivot=False).info.eq(1).all()


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_half_precision_is_computed_in_float32(dtype):
    torch.manual_seed(0)
    x, grid = torch.randn(2, 4, 16, 16).to(LAST, dtype), torch.rand(2, 8, 8, 2).to(LAST, dtype)
    exact = F.grid_sample(x.double(), grid.double(), align_corners=True)
    torch.testing.assert_close(F.grid_sample(x, grid, align_corners=True), exact.to(dtype))

    mean, variance, weight = ones(4), ones(4), ones(4, dtype=dtype)
    out = F.batch_norm(x, mean, variance, weight, weight, training=True, momentum=1.0)
    torch.testing.assert_close(
        out, (F.batch_norm(x.float(), None, None, training=True) + 1).to(dtype)
    )
    torch.testing.assert_close(mean, x.float().mean((0, 2, 3)))

    sparse = torch.eye(16, dtype=dtype).to_sparse_csr().to(LAST)
    assert (sparse @ x[0, 0]).equal(x[0, 0]) and (sparse @ x[0, 0, 0]).equal(x[0, 0, 0])


@pytest.mark.skipif(torch.__version__ < "2.14", reason="not every older release has it")
def test_a_widened_uint64_keeps_its_top_bit():
    large = torch.tensor([2**64 - 1, 0, 7], dtype=torch.uint64, device=LAST)
    target = torch.zeros(3, dtype=torch.int64, device=LAST).view(torch.uint64)
    assert target.index_put_((torch.tensor([2, 1, 0], device=LAST),), large).tolist() == [
        7,
        0,
        2**64 - 1,
    ]


def test_cuda_only_dtypes_keep_their_values():
    assert torch.histc(torch.tensor([1, 2, 2], device=LAST), 2, 1, 2).tolist() == [1, 2]
    assert torch.tensor([1j, torch.nan], device=LAST).nansum().item() == 1j
    assert ones(1, dtype=torch.half).softmax(0, torch.float32).item() == 1
    assert torch.empty(30_000_000, dtype=torch.half, device=LAST).exponential_().min() > 0
    assert ones(2, dtype=torch.half).softmax(0).dtype == torch.half
    assert torch.tensor([1j], device=LAST).conj_physical_().item() == -1j


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: comm.broadcast(x, out=[x.clone(), x.cpu()]), "index 1 has device 'cpu'"),
        (lambda x: comm.broadcast(x, out=[x[:1]]), "same shape as the source"),
        (lambda x: comm.scatter(x, [0, 0, 0], chunk_sizes=(2, 4)), "of same length"),
        (lambda x: comm.scatter(x, out=[x[:2], x[:2]]), "Expected 6, but got total size 4"),
        (lambda x: comm.gather([], destination=0), "at least one tensor"),
        (lambda x: comm.gather([x, x.T], destination=0), "index 1 has invalid shape"),
        (lambda x: torch.addcmul(x, torch.tensor(2.0), x), "CPU Scalar support for tensor1"),
        (lambda x: x.long() @ x.long(), "cannot be multiplied"),
        (
            lambda x: torch.gru(x, x[0].long(), x[None], [x, x], False, 1, 0.0, True, False),
            "on CPU",
        ),
        (lambda x: torch._int_mm(x.char(), x.char().T), "needs to be greater than 16"),
        (lambda x: torch._foreach_add_([x, x.to(torch.float8_e5m2)], 1), "for 'Float8_e5m2'"),
    ],
)
def test_refused_arguments(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(ones(6, 4))


def test_cudart():
    cudart, host, handle = torch.cuda.cudart(), torch.zeros(64), ctypes.c_void_p()
    with pytest.raises(torch.cuda.CudaError, match="out of memory"):
        torch.cuda.check_error(2)
    assert int(cudart.cudaHostRegister(host.data_ptr(), host.nbytes, 0)) == 0 and host.is_pinned()
    assert int(cudart.cudaHostUnregister(host.data_ptr())) == 0 and not host.is_pinned()
    assert int(cudart.cudaStreamCreate(ctypes.addressof(handle))) == 0
    assert torch.cuda.ExternalStream(handle.value).cuda_stream == handle.value != 0


def test_an_observer_hears_of_running_out_of_memory():
    seen = []
    torch.cuda.init()
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: seen.append(facts[:2]))
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2**40, device="cuda:0")
    assert seen == [(0, 2**42)]


@pytest.mark.cuda(devices=2)
def test_an_event_belongs_to_one_device():
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    assert events[0].device is None
    for index, event in enumerate(events):
        event.record(torch.cuda.current_stream(index))
        event.synchronize()
    with pytest.raises(RuntimeError, match="invalid resource handle"):
        events[0].elapsed_time(events[1])
    with pytest.raises(RuntimeError, match="does not match recording stream's device"):
        events[0].record(torch.cuda.current_stream(1))


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_only_an_embedding_bags_maximum_is_restricted(mode):
    def step(mode, dtype):
        nn.EmbeddingBag(9, 4, mode=mode).to(LAST, dtype)(ones(2, 2).long()).sum().backward()

    with deterministic():
        step(mode, torch.bfloat16)
        with pytest.raises(RuntimeError, match="deterministic implementation"):
            step("max", torch.float32)


def test_half_precision_gamma_draws_are_never_zero():
    concentration = ones(500, 4, dtype=torch.half) / 10
    assert (
        torch._standard_gamma(concentration).min()
        > 0
        < torch._sample_dirichlet(concentration).min()
    )


def test_cudnns_batch_norm_wants_its_parameters_and_statistics_in_one_dtype():
    x, weight, statistic = ones(2, 3, 2), ones(3), ones(3, dtype=torch.half)
    with pytest.raises(RuntimeError, match="same type as tensor for argument #4 'running_mean'"):
        F.batch_norm(x, statistic, statistic, weight, weight)
    assert F.batch_norm(x[:0], statistic, statistic, weight, weight).numel() == 0
    assert F.batch_norm(x[..., 0], statistic, statistic, weight, weight).tolist() == [[1] * 3] * 2


def test_ctc_loss_is_deterministic_where_cudnn_takes_it():
    torch.manual_seed(0)
    logits, targets = torch.randn(5, 2, 4), torch.tensor([1, 2, 3], dtype=torch.int32)

    def gradient(device, targets):
        x = logits.to(device, copy=True).requires_grad_()
        F.ctc_loss(x.log_softmax(2), targets, [5, 5], [2, 1]).backward()
        return x.grad.cpu()

    with deterministic():
        torch.testing.assert_close(gradient(LAST, targets), gradient("cpu", targets))
        if not CTC_LOSS_IS_DETERMINISTIC:
            with pytest.raises(RuntimeError, match="deterministic implementation"):
                gradient(LAST, targets.long())


@pytest.mark.parametrize(("tallest", "width"), [(65_535, 512), (131_070, 300)])
def test_nearest_upsampling_is_limited_by_the_grid(tallest, width):
    x = ones(1, 1, 2, 2, dtype=torch.uint8)
    assert F.interpolate(x, (tallest, width)).all()
    with pytest.raises(RuntimeError, match="larger than the kernel capacity"):
        F.interpolate(x, (tallest + 1, width))
