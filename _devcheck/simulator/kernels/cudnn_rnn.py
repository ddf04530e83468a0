"""What cuDNN demands of a recurrent layer, which the CPU does not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from _devcheck.support import torch_releases

from ..errors import reporter
from ..errors.unsupported_calls import refuse

Gradients = Sequence[Tensor | None]
_WITHOUT_CUDNN = "run the forward pass under torch.backends.cudnn.flags(enabled=False)"


def runs(x: Tensor) -> bool:
    if x.dtype == torch.bfloat16:
        has_dtype = reporter.current().settings.profile.capability >= (8, 0)
    else:
        has_dtype = x.dtype in (torch.float16, torch.float32, torch.float64)
    return torch.backends.cudnn.enabled and has_dtype and x.numel() > 0


def admit(op: str, tensors: list[Tensor], states: int) -> list[Tensor]:
    """The input, the states and the weights as cuDNN gets them."""
    __tracebackhide__ = True
    if torch.is_autocast_enabled("cuda") and tensors[0].dtype != torch.double:
        tensors = [tensor.to(torch_releases.cudnn_rnn_autocast_dtype()) for tensor in tensors]
    for name, state in zip(("hx", "cx"), tensors[1 : 1 + states], strict=False):
        if not state.is_contiguous():
            refuse(op, f"rnn: {name} is not contiguous", "pass the initial state's .contiguous()")
    return tensors


def check_backward(op: str, is_training: bool) -> None:
    __tracebackhide__ = True
    if not is_training:
        words = "cudnn RNN backward can only be called in training mode"
        refuse(
            op, words, f"call .train() on the layer before its forward pass, or {_WITHOUT_CUDNN}"
        )


class _Final(torch.autograd.Function):
    """Gradients that cannot be differentiated again."""

    @staticmethod
    def forward(ctx: Any, op: str, *gradients: Tensor | None) -> Any:
        ctx.op = op
        return tuple(None if each is None else each.clone() for each in gradients)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> Any:
        words = (
            "the derivative for '_cudnn_rnn_backward' is not implemented. Double backwards is not "
            "supported for CuDNN RNNs due to limitations in the CuDNN API. To run double "
            "backwards, please disable the CuDNN backend temporarily while running the forward "
            "pass of your RNN."
        )
        problem = "cuDNN has no second derivative"
        refuse(ctx.op, words, _WITHOUT_CUDNN, problem, exception=NotImplementedError)


def as_final(op: str, gradients: Gradients) -> Gradients:
    return _Final.apply(op, *gradients) if torch.is_grad_enabled() else gradients


class Inputs(torch.autograd.Function):
    """Holds a layer that runs as a loop of cells to the rules of cuDNN's backward pass."""

    @staticmethod
    def forward(ctx: Any, op: str, is_training: bool, *tensors: Tensor) -> Any:
        ctx.op, ctx.is_training = op, is_training
        ctx.set_materialize_grads(False)
        aliases = tuple(each.view_as(each) for each in tensors)
        pairs = zip(aliases, tensors, strict=True)
        ctx.mark_non_differentiable(*(alias for alias, each in pairs if not each.requires_grad))
        return aliases

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        check_backward(ctx.op, ctx.is_training)
        return None, None, *as_final(ctx.op, gradients)
