"""The ways in which a value matters that go round the dispatcher."""

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import native, safetensors_module
from ..patching import Patch

_REASON = "naming flawed values that reach the host or a file"


def _note(tensor: object, sink: native.Sink) -> None:
    if isinstance(tensor, torch.Tensor) and not torch.compiler.is_compiling():
        native.note_reached(tensor, sink)


def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    """For steps through `.data` or a DTensor, in which no op is given the parameter itself."""
    if not torch.compiler.is_compiling() and native.has_shadows():
        for group in optimizer.param_groups:
            for each in group["params"]:
                if each.grad is not None:
                    _note(getattr(each, "_local_tensor", each), native.Sink.PARAMETER)


def _watch(target: str, sink: native.Sink) -> None:
    @Patch(target, _REASON, order=1).wrap
    def read(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        _note(tensor, sink)
        return original(tensor, *args, **kwargs)


def _save_file(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    for tensor in tensors.values() if isinstance(tensors, dict) else ():
        _note(tensor, native.Sink.FILE)
    return original(tensors, *args, **kwargs)


def install() -> None:
    _watch("torch:Tensor.tolist", native.Sink.HOST)
    _watch("torch:Tensor.numpy", native.Sink.HOST_IN_BULK)
    # Printing tests for finiteness, which would pass for the program's own test.
    _watch("torch._tensor_str:_str", native.Sink.HOST)
    register_optimizer_step_post_hook(_after_step)
    # torch.save asks this of each storage. Ours leaves the answer to the next.
    torch.serialization.register_package(-2, native.note_saved, lambda storage, location: None)
    safetensors_module.before_first_use(
        lambda: Patch("safetensors.torch:save_file", _REASON, order=1).wrap(_save_file)
    )
