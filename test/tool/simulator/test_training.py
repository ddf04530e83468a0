"""Models train to the CPU's values."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from torch_devcheck import NotSimulatedError, forbid_sync

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore")]


def results(model, device, *inputs, call=None):
    """The output and the gradients."""
    model = copy.deepcopy(model).to(device)
    output = (call or type(model).__call__)(model, *(x.to(device) for x in inputs))
    output = output[0] if isinstance(output, tuple) else output
    assert output.device == torch.device(device)
    gradients = torch.autograd.grad(
        (output * output.detach().cos()).sum(), list(model.parameters())
    )
    return [tensor.cpu() for tensor in (output, *gradients)]


def assert_like_cpu(model, *inputs, call=None, **tolerance):
    expected = results(model, "cpu", *inputs, call=call)
    torch.testing.assert_close(results(model, "cuda:1", *inputs, call=call), expected, **tolerance)


MODELS = {
    "conv": lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=2), nn.ConvTranspose1d(4, 2, 2)),
    "norms": lambda: nn.Sequential(
        nn.BatchNorm1d(4),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm1d(4, affine=True),
        nn.LayerNorm(8),
        nn.RMSNorm(8),
    ),
    "weight-norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 2)),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
    "lstm": lambda: nn.LSTM(8, 5, 2, bidirectional=True),
    "gru": lambda: nn.GRU(8, 5, 2),
    "rnn": lambda: nn.RNN(8, 5),
}


@pytest.mark.parametrize("name", MODELS)
def test_layers_equal_the_cpus_exactly(name):
    torch.manual_seed(0)
    assert_like_cpu(MODELS[name](), torch.randn(3, 4, 8), rtol=0, atol=0)


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell])
@pytest.mark.parametrize("bias", [True, False])
def test_fused_cells(cell, bias):
    torch.manual_seed(0)
    assert_like_cpu(cell(4, 3, bias), torch.randn(2, 4), call=lambda m, x: m(x, m(x)))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_packed_sequences_without_a_host_wait(layer):
    def packed(model, x):
        sequence = nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(model(sequence)[0])

    assert_like_cpu(layer(8, 5), torch.randn(4, 3, 8), call=packed)
    model, x = layer(8, 5).cuda(), torch.ones(4, 3, 8, device="cuda")

    with forbid_sync():
        model(x)[0].sum().backward()


def test_random_layers_leave_the_cpus_generator_alone():
    x = -torch.ones(4, 30, 8, device="cuda")
    layers = [
        nn.LSTM(8, 5, 2, dropout=0.5),
        nn.TransformerEncoderLayer(8, 2),
        nn.RReLU(),
        nn.Dropout1d(),
    ]
    state = torch.get_rng_state()
    for layer in layers:
        assert not torch.equal(layer.cuda()(x)[0], layer(x)[0])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"mask": True}, {"enable_gqa": True}])
def test_attention(options):
    def attend(model, x, mask):
        query = model(x)
        key = query[:, :2] if "enable_gqa" in options else query * 2
        extra = {"attn_mask": mask} if "mask" in options else options
        return F.scaled_dot_product_attention(query, key, key, **extra)

    torch.manual_seed(0)
    assert_like_cpu(nn.Linear(8, 8), torch.randn(2, 4, 5, 8), torch.rand(5, 5) > 0.3, call=attend)


@pytest.mark.parametrize("dtype", [torch.float, torch.double, torch.half])
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T, lambda x: x[3:], lambda x: x[:, ::2], lambda x: x[:0]]
)
@pytest.mark.parametrize("p", [0.3, 1.0])
def test_dropout_scales_what_its_mask_keeps(dtype, view, p):
    x = view(torch.arange(1.0, 64, device="cuda:1", dtype=dtype).view(9, 7)).requires_grad_()
    torch.manual_seed(0)
    result, mask = torch.native_dropout(x, p, True)
    assert (result.device, mask.device, mask.dtype) == (x.device, x.device, torch.bool)
    assert not x.numel() or mask.float().mean().item() == pytest.approx(1 - p, abs=0.15)
    scale = 1 / (1 - p) if p < 1 else 0
    torch.testing.assert_close(result, x * mask * scale)
    for seed in (x.detach() + 1, x.new_ones(()).expand_as(x)):
        gradient = torch.autograd.grad(result, x, seed, retain_graph=True)[0]
        assert torch.equal(gradient, seed * mask * scale)


def test_dropout_refuses_integers():
    with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
        F.dropout(torch.arange(4, device="cuda"))


def test_direct_calls_of_the_fused_kernels():
    x = torch.randn(2, 2, 4, 8, device="cuda", dtype=torch.half, requires_grad=True)
    expected = F.scaled_dot_product_attention(x, x, x)
    actual = torch.ops.aten._scaled_dot_product_flash_attention(x, x, x)[0]
    gradients = [torch.autograd.grad(each.sum(), x)[0] for each in (actual, expected)]
    assert torch.equal(actual, expected) and torch.equal(*gradients)
    with pytest.raises(NotSimulatedError, match="debug mask"):
        torch.ops.aten._scaled_dot_product_flash_attention(x, x, x, return_debug_mask=True)
    result, mask = torch._fused_dropout(x, 0.5, torch.Generator("cuda"))
    assert mask.dtype == torch.uint8 and torch.equal(result, torch._masked_scale(x, mask, 2))


def test_flash_attention_alone_needs_half_precision():
    x = torch.ones(1, 1, 4, 8, device="cuda")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert F.scaled_dot_product_attention(*[x.half()] * 3, dropout_p=0.1).dtype == torch.half
        with pytest.raises(RuntimeError, match="No available kernel"):
            F.scaled_dot_product_attention(x, x, x)


def test_the_encoders_nested_fast_path():
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 4, 8), torch.tensor([[0, 0, 0, 1], [0, 0, 1, 1]]).bool()
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        actual = model.cuda()(x.cuda(), src_key_padding_mask=padding.cuda())
    torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("flavour", ["foreach", "fused"])
def test_optimizers(optimizer, flavour):
    def train(device):
        torch.manual_seed(0)
        model, x = nn.Linear(4, 2).to(device), torch.randn(3, 4).to(device)
        stepper = optimizer(model.parameters(), lr=0.1, **{flavour: True})
        for _ in range(3):
            stepper.zero_grad()
            model(x).square().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            stepper.step()
        return model.weight.tolist()

    assert train("cuda:1") == train("cpu")


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_autocast_and_grad_scaler(dtype):
    model = nn.ModuleList([nn.Linear(4, 4), nn.LSTM(4, 4)]).cuda()
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler(init_scale=4.0)
    for value, scale in [(1.0, 4.0), (float("inf"), 2.0)]:
        with torch.autocast("cuda", dtype):
            mixed = model[0](torch.full((2, 4), value, device="cuda"))
            hidden = model[1](mixed)[0]
            probabilities = hidden.softmax(-1)
        assert (mixed.dtype, probabilities.dtype) == (dtype, torch.float32)
        scaler.scale(probabilities[0, 0]).backward()
        scaler.step(optimizer)
        scaler.update()
        assert scaler.get_scale() == scale and model[0].weight.isfinite().all()


def test_dtypes_that_only_cuda_has():
    x = torch.arange(8.0, device="cuda")
    spectrum = torch.fft.rfft(x.half())
    assert spectrum.dtype == torch.complex32
    torch.testing.assert_close(torch.fft.irfft(spectrum), x.half(), atol=0.01, rtol=0)
    assert torch.histc(x.long(), 2).tolist() == [4, 4] and (x > 3).abs().dtype == torch.bool
    with pytest.raises(RuntimeError):
        torch.linalg.inv(x[:4].view(2, 2).half())  # which neither has


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_restores_the_generator(reentrant):
    def gradient(wrapper):
        torch.manual_seed(0)
        x = torch.ones(100, device="cuda:1", requires_grad=True)
        wrapper(lambda y: F.dropout(y, 0.5) ** 2, x).sum().backward()
        return x.grad.tolist()

    plain = gradient(lambda f, x: f(x))
    assert gradient(lambda f, x: checkpoint(f, x, use_reentrant=reentrant)) == plain
    assert set(plain) == {0, 8}


def test_hooks_custom_functions_double_backward_and_func():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            assert torch.cuda.current_device() == 1
            return grad * 3 * ctx.saved_tensors[0] ** 2

    x, seen = torch.tensor([2.0], device="cuda:1", requires_grad=True), []
    x.register_hook(lambda grad: seen.append(grad.item()))
    torch.autograd.grad(Cube.apply(x), x, create_graph=True)[0].backward()
    assert seen == [12, 12]
    rows = torch.arange(4.0, device="cuda:1").view(2, 2)
    assert torch.vmap(torch.func.grad(lambda r: r.dot(r)))(rows).tolist() == (2 * rows).tolist()
    assert torch.func.hessian(lambda r: r.dot(r))(rows[0]).tolist() == [[2, 0], [0, 2]]


def test_data_parallel():
    torch.manual_seed(0)
    model, x = nn.Linear(4, 2), torch.randn(5, 4)
    torch.testing.assert_close(
        results(nn.DataParallel(copy.deepcopy(model)), "cuda:0", x), results(model, "cpu", x)
    )


def test_data_loader_with_workers_and_pinning():
    batches = list(DataLoader(torch.arange(8.0), 4, num_workers=2, pin_memory=True))
    assert all(batch.is_pinned() for batch in batches)
    assert sum(batch.cuda(non_blocking=True).sum() for batch in batches) == 28


def test_compile_runs_the_program():
    model, x = nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    compiled = torch.compile(model, mode="reduce-overhead")
    assert torch.equal(compiled(x), model(x)) and compiled._orig_mod is model
    traced = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert torch.equal(traced(x), model(x))
    model.compile()
    assert torch.equal(model(x), traced(x))


def test_log_softmax_over_a_vocabulary_is_as_exact_as_cudas():
    x = torch.randn(4, 32000, generator=torch.Generator().manual_seed(0)).cuda()
    rounded_once = x.bfloat16().float().log_softmax(1).bfloat16()
    assert torch.equal(x.bfloat16().log_softmax(1), rounded_once)
    labels, grads = torch.zeros(4, dtype=torch.long, device="cuda"), []
    for logits in (x.requires_grad_(), x.detach().double().requires_grad_()):
        loss = nn.functional.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum")
        grads.append(torch.autograd.grad(loss, logits)[0].double())
    torch.testing.assert_close(*grads, atol=1e-10, rtol=3e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_half_precision_loss_is_added_up_in_float32(weighted):
    scores = torch.full((500, 2), -10.75, device="cuda", dtype=torch.bfloat16)
    labels = torch.zeros(500, dtype=torch.long, device="cuda")
    weight = torch.ones_like(scores[0]) if weighted else None
    loss = nn.functional.nll_loss(scores, labels, weight, reduction="sum")
    assert loss.dtype == torch.bfloat16 and loss.item() == 5376  # the CPU gives 5440
