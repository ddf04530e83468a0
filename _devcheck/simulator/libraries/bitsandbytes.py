"""bitsandbytes: its CUDA backend checks a call, and its portable kernels give the values."""

import contextvars
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from _devcheck.blame.explainer import Operand
from _devcheck.support.simulation_state import state

from .. import native
from ..errors import misplacement, reporter
from ..errors.replacements import nothing
from ..patching import Patch
from ..timing import kernels

Kernel = Callable[..., Any]
_portable: dict[str, Kernel] = {}
# The native functions that the running CUDA kernel has called.
_launches: contextvars.ContextVar[list[str]] = contextvars.ContextVar("launches")


def _look_up_native_function(original: Any, library: Any, name: str) -> Any:
    if "cpu" in name or name.startswith("_"):
        return original(library, name)

    def launch(*args: Any) -> int:
        if (launches := _launches.get(None)) is None:
            raise reporter.current().not_simulated(f"bitsandbytes' {name}")
        launches.append(name)
        return 0

    return launch


def _tensors_in(values: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def _compute(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if name not in _portable:
        raise reporter.current().not_simulated(f"{name}, which has no portable kernel,", name)
    tensors = _tensors_in((args, kwargs))
    device = next(tensor.device for tensor in tensors if tensor.is_cuda)
    # Paged state is a CPU tensor that the GPU can reach.
    paged = {id(each): each.to(device) for each in tensors if getattr(each, "is_paged", False)}
    # Without version counters, since some kernels write to an input and then restore it.
    args, kwargs = tree_map_only(
        torch.Tensor, lambda each: paged.get(id(each), each.data), (args, kwargs)
    )
    values = _portable[name](*args, **kwargs)
    for tensor in tensors:
        if id(tensor) in paged:
            tensor.copy_(paged[id(tensor)])
    return values


def _take_time(name: str, tensors: list[torch.Tensor]) -> None:
    if devices := [each.device.index for each in tensors if each.is_cuda]:
        kernels.fused_kernel(name, devices[0], sum(each.nbytes for each in tensors), False, None)


def _with_input_placed(name: str, kernel: Kernel, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Its kernels take their device from the first tensor, and fail obscurely if it has none."""
    __tracebackhide__ = True
    tensors = _tensors_in(args)
    if not tensors or tensors[0].is_cuda or getattr(tensors[0], "is_paged", False):
        return args
    operands = [
        Operand(argument, each, misplaced=not each.is_cuda)
        for argument, each in zip(inspect.signature(kernel).parameters, args, strict=False)
        if isinstance(each, torch.Tensor) and (each.is_cuda or each is tensors[0])
    ]
    words = f"{name}: all input tensors need to be on the same GPU, but `{operands[0].name}` is not"
    device = misplacement.misplaced_call(name, operands, words)
    return tuple(each.to(device) if each is tensors[0] else each for each in args)


def _standing_in(name: str, cuda_kernel: Kernel) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        args = _with_input_placed(name, cuda_kernel, args)
        token = _launches.set(launches := list[str]())
        try:
            results = cuda_kernel(*args, **kwargs)
        finally:
            _launches.reset(token)
        outputs, operands = (args[-1], args[:-1]) if name.endswith(".out") else (results, args)
        if (
            launches
            and any(map(native.is_unbacked, _tensors_in((operands, kwargs))))
            and outputs is not None
        ):
            # Packed weights are integers, but steer nothing.
            for output in _tensors_in(outputs):
                native.leave_uncomputed(output)
        elif launches:  # otherwise it has computed them with other ops
            with torch.no_grad(), torch.autocast("cuda", enabled=False), state.unlisted_waits():
                values = native.run_uncounted(
                    lambda: _compute(name.removesuffix(".out"), operands, kwargs)
                )
                for output, value in zip(tree_leaves(outputs), tree_leaves(values), strict=True):
                    if output is not None:
                        output.data.copy_(value.reshape(output.shape))
        if launches and kernels.is_on():
            _take_time(name, _tensors_in((operands, kwargs, outputs)))
        return results

    return kernel


def _register_kernel(original: Any, name: str, device: str) -> Any:
    def register(kernel: Kernel) -> Any:
        if device == "default" or (device == "cpu" and name not in _portable):
            _portable[name] = kernel
        return original(name, device)(_standing_in(name, kernel) if device == "cuda" else kernel)

    return register


def _leave_uncompiled(default_ops: Any) -> None:
    """Tracing them anew for each shape would gain nothing."""
    for name, function in list(vars(default_ops).items()):
        if inspect.isfunction(function) and "compiled_fn" in function.__code__.co_freevars:
            setattr(default_ops, name, inspect.unwrap(function))


def _get_paged(*shape: int, dtype: torch.dtype = torch.float32, device: Any = None) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    vars(tensor).update(is_paged=True, page_deviceid=device.index if device else 0)
    return tensor


def _fill(tensor: torch.Tensor, value: float, device: Any = None, prefetch: bool = True) -> None:
    tensor.fill_(value)


def install() -> None:
    reason = "running bitsandbytes' kernels"
    Patch("bitsandbytes.cextension:BNBNativeLibrary.__getattr__", reason).wrap(
        _look_up_native_function
    )
    Patch("bitsandbytes._ops:register_kernel", reason).wrap(_register_kernel)
    Patch("bitsandbytes.backends.default.ops", reason).edit(_leave_uncompiled)
    Patch("bitsandbytes.functional", "paged optimizers").replace(
        get_paged=_get_paged, fill=_fill, prefetch_tensor=nothing
    )
