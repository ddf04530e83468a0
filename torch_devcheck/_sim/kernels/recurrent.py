"""Recurrent layers, which CUDA gives to cuDNN, and the fused cells that it uses otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..._findings.explainer import Operand
from .. import reporting
from ..native import native


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    raw = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    admit, forget, new, emit = raw[0].sigmoid(), raw[1].sigmoid(), raw[2].tanh(), raw[3].sigmoid()
    cell = forget * cell + admit * new
    return emit * cell.tanh(), cell, torch.cat([admit, forget, new, emit], 1)


def lstm_cell_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    old_cell: Tensor,
    cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    admit, forget, new, emit = gates.chunk(4, 1)
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    squashed = cell.tanh()
    through_cell = _biased(grad_hidden * emit * (1 - squashed**2), grad_cell)
    grad_gates = torch.cat(
        [
            through_cell * new * admit * (1 - admit),
            through_cell * old_cell * forget * (1 - forget),
            through_cell * admit * (1 - new**2),
            grad_hidden * squashed * emit * (1 - emit),
        ],
        1,
    )
    return grad_gates, through_cell * forget, grad_gates.sum(0) if has_bias else None


def gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x, h = (
        _biased(from_input, input_bias).chunk(3, 1),
        _biased(from_hidden, hidden_bias).chunk(3, 1),
    )
    reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    new = (x[2] + reset * h[2]).tanh()
    return (hidden - new) * keep + new, torch.cat([reset, keep, new, hidden, h[2]], 1)


def gru_cell_backward(grad: Tensor, saved: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, new, hidden, hidden_new = saved.chunk(5, 1)
    grad_keep = grad * (hidden - new) * keep * (1 - keep)
    grad_new = grad * (1 - keep) * (1 - new**2)
    grad_reset = grad_new * hidden_new * reset * (1 - reset)
    for_input = torch.cat([grad_reset, grad_keep, grad_new], 1)
    for_hidden = torch.cat([grad_reset, grad_keep, grad_new * reset], 1)
    biases = (for_input.sum(0), for_hidden.sum(0)) if has_bias else (None, None)
    return for_input, for_hidden, grad * keep, *biases


KERNELS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
}


class _Cross(torch.autograd.Function):
    """Moves between a device and the host without counting as a transfer, in both passes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, device: torch.device) -> Tensor:
        ctx.source = x.device
        if x.is_cuda:
            return native.host_view(x).clone()
        return native.device_view(x.clone(), device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Cross.apply(grad, ctx.source), None


def _is_observed(tensors: list[Tensor]) -> bool:
    """Whether a transform, mode or subclass would notice a detour through the host."""
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or any(type(tensor) not in (Tensor, torch.nn.Parameter) for tensor in tensors)
    )


def _layer(op: torch._ops.OpOverload, x: Tensor, *args: Any) -> Any:
    is_packed = op._overloadname == "data"
    lengths, (state, weights, *options) = args[:is_packed], args[is_packed:]
    states = state if isinstance(state, list) else [state]
    operands = [Operand("input", x, misplaced=False)]
    for name, tensors in [("hx", states), ("params", weights)]:
        operands += [
            Operand(f"{name}[{i}]", t, misplaced=t.device != x.device)
            for i, t in enumerate(tensors)
        ]
    if stray := next((operand for operand in operands if operand.misplaced), None):
        noun = "hidden" if stray.name.startswith("hx") else "parameter"
        device = reporting.misplaced_call(
            op.name(),
            operands,
            f"Input and {noun} tensors are not at the same device, found input tensor at "
            f"{x.device} and {noun} tensor at {stray.tensor.device}",
        )
        x, state, weights = tree_map_only(
            Tensor, lambda t: t.to(device, non_blocking=True), (x, state, weights)
        )

    if (
        torch.is_autocast_enabled("cuda")
        and torch.backends.cudnn.enabled
        and x.dtype != torch.double
    ):
        half = torch.get_autocast_dtype("cuda")
        x, state, weights = tree_map_only(Tensor, lambda t: t.to(half), (x, state, weights))

    _, layers, dropout, training, *_ = options
    draws = dropout and training and layers > 1  # which the CPU's layer takes from its generator
    is_projected = states[0].size(-1) != states[-1].size(-1)  # which it warns about
    if draws or is_projected or _is_observed([x, *states, *weights]):
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        return op._op_dk(composite, x, *lengths, state, weights, *options)

    # The CPU's whole layer is as much faster than a loop over cells as cuDNN's is.
    device, dtype = x.device, x.dtype

    def to_host(tensor: Tensor) -> Tensor:
        crossed = _Cross.apply(tensor, torch.device("cpu"))
        return crossed.float() if tensor.dtype == dtype and dtype.itemsize == 2 else crossed

    x, state, weights = tree_map_only(Tensor, to_host, (x, state, weights))
    with torch.autocast("cpu", enabled=False):
        results = op(x, *lengths, state, weights, *options)
    return tuple(_Cross.apply(result.to(dtype), device) for result in results)


def register_layers(library: torch.library.Library) -> None:
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        for overload in ("input", "data"):
            op = getattr(getattr(torch.ops.aten, name), overload)
            for key in ("AutogradCUDA", "CUDA"):
                library.impl(op, functools.partial(_layer, op), key)
