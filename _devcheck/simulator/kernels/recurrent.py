"""Whole recurrent layers, which CUDA gives to cuDNN, on the CPU's own."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from _devcheck.blame.explainer import Operand
from _devcheck.timing.work import Work

from .. import native
from ..errors import misplacement, reporter
from ..timing import kernels
from . import cudnn_rnn
from .cudnn_rnn import Gradients


@dataclasses.dataclass(frozen=True)
class _Call:
    """A layer's call, less its tensors, which come as one list: input, states, weights."""

    op: torch._ops.OpOverload
    lengths: tuple[Tensor, ...]  # of a packed sequence
    states: int
    options: Sequence[Any]
    on_cudnn: bool

    @property
    def is_training(self) -> bool:
        return bool(self.options[3])

    def _arguments(self, tensors: Sequence[Tensor]) -> list[Any]:
        states, weights = tensors[1 : 1 + self.states], tensors[1 + self.states :]
        state = states if self.states > 1 else states[0]
        return [tensors[0], *self.lengths, state, weights, *self.options]

    def by_cells(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """As CUDA runs it without cuDNN: a loop of ordinary ops, which any transform can follow."""
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        return tuple(self.op._op_dk(composite, *self._arguments(tensors)))

    def on_host(self, views: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The CPU's whole layer, which is as much faster than the loop as cuDNN's is."""
        dtype = views[0].dtype
        if dtype.itemsize == 2:
            views = [view.float() if view.dtype == dtype else view for view in views]
        return tuple(result.to(dtype) for result in self.op(*self._arguments(views)))

    def without_graph(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        with native.AccessScope(self.op.name(), tensors[0].device) as scope:
            return self.hand_out(scope, self.on_host(list(map(scope.read, tensors))), tensors)

    def hand_out(
        self, scope: native.AccessScope, results: Sequence[Tensor], tensors: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        outputs = tuple(scope.adopt(result.detach().clone()) for result in results)
        _repeat(scope, outputs, self.without_graph, tensors)
        self.take_time(scope, tensors, passes=1)
        return outputs

    def take_time(self, scope: native.AccessScope, tensors: Sequence[Tensor], passes: int) -> None:
        """Each position goes through each weight, and each step in time reads the weights anew."""
        x, weights = tensors[0], tensors[1 + self.states :]
        count, positions = sum(each.numel() for each in weights), x.shape[:-1].numel()
        steps = positions // max(tensors[1].size(1), 1)
        precision = "float16" if x.itemsize == 2 else "tf32"
        size, flops = passes * steps * count * x.itemsize // 2, passes * 2 * positions * count
        kernels.in_scope(scope, self.op.name(), Work("batched product", size, flops, precision))

    def gradients_by_cells(self, tensors: Sequence[Tensor], seeds: Gradients) -> Gradients:
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast("cuda", enabled=False):
            # Aliases, because one argument may be another, or be computed from it.
            aliases = [tensor.view_as(tensor) for tensor in tensors]
            # A GPU does not repeat the forward pass, so a FLOP counter must not see this one.
            is_traced = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
            with contextlib.nullcontext() if is_traced else torch._C._DisableTorchDispatch():
                results = [each if each.requires_grad else None for each in self.by_cells(aliases)]
        return _differentiate(results, seeds, aliases, create_graph=create_graph)


def _differentiate(
    results: Sequence[Any], seeds: Gradients, inputs: Sequence[Tensor], **options: bool
) -> Gradients:
    """A gradient for each input; None where it needs none."""
    pairs = [(r, s) for r, s in zip(results, seeds, strict=True) if r is not None and s is not None]
    if not pairs:
        return [None] * len(inputs)
    ends, given = zip(*pairs, strict=True)
    wanted = [each for each in inputs if each.requires_grad]
    found = iter(torch.autograd.grad(ends, wanted, given, allow_unused=True, **options))
    return [next(found) if each.requires_grad else None for each in inputs]


@torch.no_grad()
def _overwrite(targets: Gradients, values: Gradients) -> None:
    for target, value in zip(targets, values, strict=True):
        if target is not None and value is not None:
            target.data.copy_(value)


def _repeat(
    scope: native.AccessScope,
    targets: Gradients,
    compute: Callable[..., Gradients],
    *arguments: Gradients,
) -> None:
    """Tell the scope how to compute `targets` again."""

    def frozen(tensors: Gradients) -> Gradients:
        return [
            None if each is None else native.frozen(each).requires_grad_(each.requires_grad)
            for each in tensors
        ]

    if scope.wants_rerun:
        kept, given = frozen(targets), list(map(frozen, arguments))
        scope.rerun_with(lambda: _overwrite(kept, compute(*given)))


@contextlib.contextmanager
def _private_graph() -> Iterator[None]:
    """Record a graph whose saved tensors none of the program's hooks get to see."""
    were_suspended = torch._C._autograd._saved_tensors_hooks_set_tracing(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch._C._autograd._saved_tensors_hooks_set_tracing(were_suspended)


class RecurrentLayer(torch.autograd.Function):
    """One node that saves device tensors alone. The CPU's graph hangs on it, out of sight."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.has_hooks, ctx.host_graph = _has_saved_tensor_hooks(), None
        if _has_mode():
            with torch.autocast("cuda", enabled=False):
                return call.by_cells(tensors)
        with native.AccessScope(call.op.name(), tensors[0].device) as scope, _private_graph():
            leaves = [scope.read(t).requires_grad_(t.requires_grad) for t in tensors]
            results = call.on_host(leaves)
            edges = [get_gradient_edge(each) if each.requires_grad else None for each in results]
            ctx.host_graph = leaves, edges
            return call.hand_out(scope, results, tensors)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Gradients:
        call, tensors = ctx.call, ctx.saved_tensors  # which also checks their versions
        if call.on_cudnn:
            cudnn_rnn.check_backward(call.op.name(), call.is_training)
        host_graph, keep = ctx.host_graph, torch._C._autograd._get_current_graph_task_keep_graph()
        if not keep:
            ctx.host_graph = None
        given = [each for each in seeds if each is not None]
        if not host_graph or torch.is_grad_enabled() or _has_mode() or _is_transformed(given):
            found = call.gradients_by_cells(tensors, seeds)
            return None, *(cudnn_rnn.as_final(call.op.name(), found) if call.on_cudnn else found)
        leaves, edges = host_graph
        with native.AccessScope(f"{call.op.name()} backward", tensors[0].device) as scope:
            views = list(map(scope.read, tensors))
            host_seeds = [None if each is None else scope.read(each) for each in seeds]
            # With hooks nothing checks versions, and what they hand back is what counts.
            if ctx.has_hooks and not all(map(torch.equal, views, leaves)):
                pairs = zip(views, leaves, strict=True)
                leaves = [view.requires_grad_(leaf.requires_grad) for view, leaf in pairs]
                with _private_graph():
                    edges = [each if each.requires_grad else None for each in call.on_host(leaves)]
            found = _differentiate(edges, host_seeds, leaves, retain_graph=keep)
            # Copies, since one gradient may serve both biases, or be a seed.
            gradients = [None if each is None else scope.adopt(each.clone()) for each in found]
            _repeat(scope, gradients, call.gradients_by_cells, tensors, seeds)
            call.take_time(scope, tensors, passes=2)
        return None, *gradients


def _has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def _has_mode() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def _is_transformed(tensors: Sequence[Tensor]) -> bool:
    """Whether a transform or a subclass has to follow the layer's work."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or any(type(tensor) not in (Tensor, torch.nn.Parameter) for tensor in tensors)
        or any(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
    )


def _on_one_device(op: str, x: Tensor, states: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    __tracebackhide__ = True
    tensors = [x, *states, *weights]
    if all(tensor.device == x.device for tensor in tensors):
        return tensors
    operands = [Operand("input", x, misplaced=False)] + [
        Operand(f"{name}[{index}]", tensor, misplaced=tensor.device != x.device)
        for name, members in [("hx", states), ("params", weights)]
        for index, tensor in enumerate(members)
    ]
    stray = next(operand for operand in operands if operand.misplaced)
    noun = "hidden" if stray.name.startswith("hx") else "parameter"
    device = misplacement.misplaced_call(
        op,
        operands,
        f"Input and {noun} tensors are not at the same device, found input tensor at "
        f"{x.device} and {noun} tensor at {stray.tensor.device}",
    )
    return [tensor.to(device, non_blocking=True) for tensor in tensors]


def _layer(op: torch._ops.OpOverload, has_autograd: bool, x: Tensor, *args: Any) -> Any:
    __tracebackhide__ = True
    is_packed = op._overloadname == "data"
    lengths, (state, weights, *options) = args[:is_packed], args[is_packed:]
    if is_packed and lengths[0].is_cuda:
        operands = [
            Operand("data", x, misplaced=False),
            Operand("batch_sizes", lengths[0], "host", True),
        ]
        words = f"batch_sizes tensor should be on CPU, but got {lengths[0].device}"
        lengths = (misplacement.moved_to_host(op.name(), operands, words),)
    states = state if isinstance(state, list) else [state]
    call = _Call(op, lengths, len(states), options, cudnn_rnn.runs(x))
    tensors = _on_one_device(op.name(), x, states, weights)
    if call.on_cudnn:
        tensors = cudnn_rnn.admit(op.name(), tensors, len(states))

    _, layers, dropout, training, *_ = options
    draws = dropout and training and layers > 1  # which the CPU's layer takes from its generator
    is_projected = states[0].size(-1) != states[-1].size(-1)  # which it warns about
    records = has_autograd and torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    # A dtype that cuDNN lacks gets its verdict from the cells' kernels.
    is_odd = (
        not x.is_floating_point()
        or x.itemsize == 1
        or any(t.dtype != tensors[0].dtype for t in tensors)
    )
    # A checkpoint must save the same tensors in both passes, though only one may have a mode.
    is_observed = _has_mode() and not (records and _has_saved_tensor_hooks())
    is_odd |= torch.is_autocast_enabled("cuda") and not call.on_cudnn
    if is_observed or _is_transformed(tensors) or is_odd:
        return call.by_cells(tensors)
    if draws or is_projected or reporter.current().settings.shapes_only:
        if call.on_cudnn and records:
            tensors = cudnn_rnn.Inputs.apply(op.name(), training, *tensors)
        with torch.autocast("cuda", enabled=False) if call.on_cudnn else contextlib.nullcontext():
            return call.by_cells(tensors)
    return RecurrentLayer.apply(call, *tensors) if records else call.without_graph(tensors)


def register_layers(library: torch.library.Library) -> None:
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        for overload in ("input", "data"):
            op = getattr(getattr(torch.ops.aten, name), overload)
            library.impl(op, functools.partial(_layer, op, True), "AutogradCUDA")
            library.impl(op, functools.partial(_layer, op, False), "CUDA")
