"""DeepSpeed: its default optimizer's kernel, which it would compile, and its search for nvcc."""

import types
from typing import Any

import torch
from torch import Tensor

from _devcheck.blame.explainer import Operand

from .. import native
from ..errors import misplacement, unsupported_calls
from ..patching import Patch

_OP = "deepspeed::FusedAdam"
_NAMES = ("grad", "param", "exp_avg", "exp_avg_sq")
_STEPS_WITHOUT_BIAS = 1e30


def _check(lists: list[list[Tensor]]) -> None:
    """As multi_tensor_apply does."""
    __tracebackhide__ = True
    first = lists[0][0].device
    device = first if first.type == "cuda" else torch.device("cuda", torch.cuda.current_device())
    words = "A tensor was not on the same device as the first tensor"
    words = words if first == device else "expected input to be on cuda"
    for name, tensors in zip(_NAMES, lists, strict=True):
        for tensor in tensors:
            if tensor.device != device:
                problem = f"but runs on {device}"
                misplacement.misplaced_operand(_OP, Operand(name, tensor), device, problem, words)
            layouts = torch.contiguous_format, torch.channels_last
            if not any(tensor.is_contiguous(memory_format=each) for each in layouts):
                hint = "make the parameter contiguous before the optimizer gets it"
                problem = f"a `{name}` is not contiguous"
                unsupported_calls.refuse(_OP, "A tensor was not contiguous.", hint, problem)


def _multi_tensor_adam(
    chunk_size: int,
    overflow_flag: Tensor,
    lists: list[list[Tensor]],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    decouples_decay: int,
    corrects_bias: int,
    weight_decay: float,
) -> None:
    __tracebackhide__ = True
    _check(lists)
    update = torch._fused_adamw_ if decouples_decay else torch._fused_adam_
    options: dict[str, Any] = {"lr": float(lr), "beta1": beta1, "beta2": beta2, "eps": eps}
    options.update(weight_decay=weight_decay, amsgrad=False, maximize=False)

    def work() -> None:
        for each in zip(*lists, strict=True):
            # The kernel pairs elements by their addresses, and changes no version counter.
            grad, param, mean, square = (it.data.as_strided((it.numel(),), (1,)) for it in each)
            count = param.new_full(
                (), step if corrects_bias else _STEPS_WITHOUT_BIAS, dtype=torch.float32
            )
            update([param], [grad], [mean], [square], [], [count], **options)

    native.run_uncounted(work)


def _installed_cuda_version(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Its import asks, once it sees a GPU. The machine that has one will have nvcc too."""
    try:
        return original(*args, **kwargs)
    except Exception:  # it has a class of its own for a missing CUDA_HOME
        return tuple(map(int, str(torch.version.cuda).split(".")[:2]))


def install() -> None:
    kernels = types.SimpleNamespace(multi_tensor_adam=_multi_tensor_adam)
    Patch("deepspeed.ops.op_builder.fused_adam:FusedAdamBuilder", "DeepSpeed's FusedAdam").replace(
        load=lambda builder, verbose=False: kernels
    )
    Patch("deepspeed.ops.op_builder.builder:installed_cuda_version", "DeepSpeed without nvcc").wrap(
        _installed_cuda_version
    )
