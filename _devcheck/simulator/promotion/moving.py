"""Moving tensors between the host and the GPU, unnoticed by the program."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _device
from torch.utils._pytree import tree_map_only

from _devcheck.support.simulation_state import state

from .. import native, origins

# While a test runs again on the CPU: when that began, and what is to go back to the GPU after it.
_suspended_at: int | None = None
_demoted: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]] = []


def is_suspended() -> bool:
    return _suspended_at is not None


def may_promote() -> bool:
    if is_suspended() or _device.CURRENT_DEVICE is not None:  # the tests have chosen a default
        return False
    if native.in_bad_fork() or torch.utils.data.get_worker_info() or not torch.cuda.is_available():
        return False
    return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def is_plain(value: object) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """The copies and their waits are ours."""
    was_mode = native.sync_debug_mode()
    native.set_sync_debug_mode(0)
    try:
        with state.unlisted_waits():
            yield
    finally:
        native.set_sync_debug_mode(was_mode)


def promoted(tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the GPU, which is a leaf if the tensor is."""
    with unnoticed():
        if tensor.requires_grad and tensor.is_leaf:
            return tensor.detach().cuda().requires_grad_()
        return tensor.cuda()


def on_host(values: Any) -> Any:
    with unnoticed():
        return tree_map_only(torch.Tensor, lambda each: each.cpu(), values)


def move_in_place(tensor: torch.Tensor, device: str) -> bool:
    """Unless autograd or a transform relies on where it is."""
    if tensor.grad_fn is not None or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return False
    if tensor.layout != torch.strided or tensor.is_nested:
        return False
    with unnoticed(), torch.inference_mode(tensor.is_inference()):
        grad = tensor.grad
        tensor.data = tensor.data.to(device)
        if grad is not None:
            tensor.grad = grad.to(device)
    return True


def demoted(tensor: torch.Tensor) -> torch.Tensor:
    """On the CPU, if it is older than the suspension, as a parameter of the test is."""
    if not (is_plain(tensor) and tensor.is_cuda):
        return tensor
    if _suspended_at is None or origins.origin_of(tensor).epoch >= _suspended_at:
        return tensor
    before = tensor, tensor.data, tensor.grad if tensor.is_leaf else None
    if not move_in_place(tensor, "cpu"):
        return on_host(tensor)
    _demoted.append(before)
    return tensor


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Run as if nothing had been promoted."""
    global _suspended_at
    _suspended_at = native.begin_epoch()
    try:
        yield
    finally:
        _suspended_at = None
        with torch._C.DisableTorchFunction():
            while _demoted:
                tensor, data, grad = _demoted.pop()
                tensor.data = data
                tensor.grad = grad
