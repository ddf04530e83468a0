"""Backward passes: run on the calling thread, with their gradients noted."""

from collections.abc import Callable
from typing import Any

import torch

from _devcheck.support import torch_releases

from . import device_thread
from .errors.gradients import remember
from .patching import Patch

after_backward: list[Callable[[], None]] = []


class _SingleThreadedEngine:
    """Autograd's device threads have no Python stack to blame, and can abort at exit."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        remember("seeds", args[1] if len(args) > 1 else ())
        # Thread-local, so it is set for every call.
        is_nested = torch._C._current_graph_task_id() != -1

        def backward() -> Any:
            __tracebackhide__ = True
            with torch.autograd.set_multithreading_enabled(False):
                return self._engine.run_backward(*args, **kwargs)

        try:
            is_moved = not is_nested and args and device_thread.is_used_for(args[0])
            return device_thread.run(backward) if is_moved else backward()
        finally:
            for action in () if is_nested else after_backward:
                action()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


def install() -> None:
    """Call while no device is visible: the engine counts devices for its threads only once."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device="cpu", requires_grad=True).clone().backward()
    engine = _SingleThreadedEngine(torch.autograd.Variable._execution_engine)
    Patch("torch.autograd:Variable", "the lines of errors in a backward pass").replace(
        _execution_engine=engine
    )

    for name in torch_releases.backward_methods():

        @Patch(
            f"torch.autograd.function:BackwardCFunction.{name}", "blaming a Function's gradient"
        ).wrap
        def apply(original: Any, *args: Any) -> Any:
            __tracebackhide__ = True
            gradients = original(*args)
            remember("results", gradients)
            return gradients
