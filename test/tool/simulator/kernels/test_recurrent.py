"""Nothing of the CPU shows in a recurrent layer's graph."""

import contextlib
import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(params=[nn.LSTM, nn.GRU, nn.RNN])
def layer(request):
    torch.manual_seed(0)
    return request.param(3, 4, 2)


def assert_like_cpu(layer, compute):
    """`compute(function, x)` gives the same on both devices."""
    x, on_gpu = torch.randn(5, 2, 3), copy.deepcopy(layer).to("cuda:1")
    expected = compute(lambda x: layer(x)[0], x.clone().requires_grad_())
    actual = compute(lambda x: on_gpu(x)[0], x.to("cuda:1").requires_grad_())
    assert actual.device == torch.device("cuda:1")
    torch.testing.assert_close(actual.cpu(), expected)


def gradient(y, x, **options):
    return torch.autograd.grad(y.square().sum(), x, **options)[0]


def offloaded(function, x):
    def pack(tensor):
        assert tensor.device == x.device
        return tensor.detach().to("cpu", copy=True)

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor.to(x.device)):
        y = function(scaled := x * 2)
    scaled.detach().zero_()  # which the copy makes harmless
    return gradient(y, x)


def under_cpu_autocast(function, x):
    with torch.autocast("cpu", enabled=x.is_cuda):
        return gradient(function(x), x)


def twice(function, x):
    y = function(x)
    return gradient(y, x, retain_graph=True) + gradient(y, x)


def batched(function, x):
    y = function(x)
    seeds = torch.stack([torch.ones_like(y), y.detach()])
    if x.is_cpu:
        return torch.stack([torch.autograd.grad(y, x, s, retain_graph=True)[0] for s in seeds])
    return torch.autograd.grad(y, x, seeds, is_grads_batched=True)[0]


@pytest.mark.parametrize(
    "compute",
    [
        offloaded,
        under_cpu_autocast,
        twice,
        batched,
        lambda f, x: gradient(checkpoint(f, x, use_reentrant=False), x),
    ],
)
def test_gradients(layer, compute):
    assert_like_cpu(layer, compute)


def test_a_second_derivative_without_cudnn(layer):
    with torch.backends.cudnn.flags(enabled=False):
        assert_like_cpu(layer, lambda f, x: gradient(gradient(f(x), x, create_graph=True), x))


def test_every_node_is_on_the_device(layer):
    y = layer.cuda()(torch.ones(2, 1, 3, device="cuda"))[0]
    nodes = [node for node, _ in y.grad_fn.next_functions if node]
    assert {id(node.variable) for node in nodes} == set(map(id, layer.parameters()))


def test_a_weight_changed_before_the_backward_pass_is_refused(layer):
    y = layer.cuda()(torch.ones(2, 1, 3, device="cuda"))[0]
    with torch.no_grad():
        layer.weight_ih_l0.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_second_backward_pass_needs_retain_graph(layer):
    y = layer.cuda()(torch.ones(2, 1, 3, device="cuda"))[0]
    y.backward(torch.ones_like(y))
    with pytest.raises(RuntimeError, match="second time"):
        y.backward(torch.ones_like(y))


@pytest.mark.parametrize("counted", ["forward", "backward", "both"])
def test_a_checkpointed_layer_under_a_flop_counter(counted):
    layer, x = nn.GRU(4, 4).cuda(), torch.randn(3, 2, 4, device="cuda", requires_grad=True)
    (expected,) = torch.autograd.grad(layer(x)[0].sum(), x)
    counter, nothing = FlopCounterMode(display=False), contextlib.nullcontext()
    with nothing if counted == "backward" else counter:
        y = checkpoint(lambda x: layer(x)[0], x, use_reentrant=False)
    with nothing if counted == "forward" else counter:
        y.sum().backward()
    torch.testing.assert_close(x.grad, expected)
    assert counter.get_total_flops() > 0
