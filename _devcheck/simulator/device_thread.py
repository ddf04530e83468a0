"""CUDA runs a backward pass on autograd's own thread, which has its own Python state.

Here the pass stays on the caller's thread, whose frames say whom to blame. It gets other
`threading.local` and `contextvars` values for the time.
"""

import contextvars
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import native, origins
from .errors import reporter


class _DeviceThread(threading.local):
    """Each caller has one, which keeps its values from pass to pass."""

    def __init__(self) -> None:
        self.locals: list[Any] = []
        self.context = contextvars.Context()


_device_thread = _DeviceThread()


def is_used_for(roots: Sequence[Any]) -> bool:
    are_tensors = all(isinstance(root, torch.Tensor) for root in roots)
    return (
        are_tensors
        and torch.autograd.is_multithreading_enabled()
        and native.runs_only_on_devices(roots)
    )


def _lost_name(error: Exception) -> str | None:
    """Of the value that it did not find, if the caller's thread has it."""
    if isinstance(error, AttributeError) and isinstance(error.obj, threading.local):
        return f"threading.local's `{error.name}`" if error.name in vars(error.obj) else None
    variable = error.args[0] if type(error) is LookupError and error.args else None
    if isinstance(variable, contextvars.ContextVar) and variable in contextvars.copy_context():
        return f"the ContextVar `{variable.name}`"
    return None


def _explain(error: Exception) -> None:
    if name := _lost_name(error):
        active = reporter.current()
        finding = active.here(
            "lost-thread-local",
            f"{name} is unset in the backward pass, which CUDA runs on another thread",
            hint="pass the value as an argument, or keep it on the ctx, in the forward pass",
        )
        site = origins.user_site(reversed(list(traceback.walk_tb(error.__traceback__))))
        active.attach(error, active.within(finding, site, "the backward pass"))


def run(backward: Callable[[], Any]) -> Any:
    __tracebackhide__ = True
    context, own = _device_thread.context, native.swap_thread_locals(_device_thread.locals)
    try:
        try:
            return context.run(backward)
        finally:
            theirs = native.swap_thread_locals(own)
            _device_thread.locals = theirs
    except (AttributeError, LookupError) as error:
        _explain(error)
        raise
