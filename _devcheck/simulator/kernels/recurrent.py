"""Whole recurrent layers, which CUDA gives to cuDNN, on the CPU's own."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from _devcheck.blame.explainer import Operand

from ..errors import native_reports
from ..native import native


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
        device = native_reports.misplaced_call(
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
