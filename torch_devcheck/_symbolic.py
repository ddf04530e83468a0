"""``torch.fx.symbolic_trace``: a guard records a call to itself, to check when the graph runs."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Proxy
from torch.fx.proxy import TracerBase

from _devcheck.support.containers import children, find_tensors, module_members

from ._device import as_torch_device

# A tracer replaces this method while it runs, which is far cheaper to see than its frame.
UNTRACED_GETATTR = torch.nn.Module.__getattr__


def tracer_for(value: object) -> TracerBase | None:
    """The tracer that should record a call on `value`, if any.

    Not only for a proxy: buffers, modules and containers reach a guard as themselves.
    """
    if isinstance(value, Proxy):
        return value.tracer
    if torch.nn.Module.__getattr__ is UNTRACED_GETATTR or torch.compiler.is_compiling():
        return None
    return _running_tracer()


def _running_tracer() -> TracerBase | None:
    from torch.fx.experimental.proxy_tensor import PythonKeyTracer  # slow to import

    for frame, _ in traceback.walk_stack(sys._getframe()):
        tracer = frame.f_locals.get("self") if frame.f_code.co_name == "trace" else None
        if isinstance(tracer, TracerBase):
            return None if isinstance(tracer, PythonKeyTracer) else tracer  # make_fx records ops
    return None


def _members_with_tensors(module: Any) -> list[tuple[str, object, object]]:
    return [each for each in module_members(module) if find_tensors(each[2], "", True)]


def record(
    tracer: TracerBase,
    function: Callable[..., Any],
    /,
    *args: object,
    opens_modules: bool = False,
    **kwargs: object,
) -> Any:
    """Add a call of `function` to the graph. Returns its proxy."""

    def argument(value: object, outer: tuple[object, ...] = ()) -> object:
        """`value` in the types that a graph can hold."""
        if isinstance(value, torch.device | torch.cuda.device):
            return str(as_torch_device(value))  # TorchScript cannot read a device's repr
        if isinstance(value, torch.nn.Parameter):
            try:
                return tracer.proxy(tracer.create_arg(value))  # type: ignore[arg-type]
            except NameError:  # of a layer in a plain list, which a graph holds as a constant
                return value.detach()
        if isinstance(value, Proxy | torch.Tensor | int | float | str | torch.dtype):
            return value
        if any(value is each for each in outer):
            return None
        is_opened = opens_modules and isinstance(value, torch.nn.Module)
        found = _members_with_tensors(value) if is_opened else children(value)
        members: dict[Any, Any] = {
            key: argument(member, (*outer, value)) for _, key, member in found
        }
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(*members.values())
        if isinstance(value, list | tuple):
            return list(members.values()) if isinstance(value, list) else tuple(members.values())
        return members if members or is_opened or isinstance(value, dict) else None

    named = {name: argument(value) for name, value in kwargs.items()}
    return tracer.create_proxy("call_function", function, tuple(map(argument, args)), named)
