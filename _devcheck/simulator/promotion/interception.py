"""The function mode that sees each call of torch, and puts the tests' tensors on the GPU."""

import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._pytree import tree_map_only

from ..errors import reporter
from ..patching import Patch
from . import assumptions, choices, coverage, modules, moving, roles
from .roles import Role

# Between a call and the mode there may be these, which only pass it on.
_RELAYS = re.compile(r"_devcheck\.|torch\.(overrides|_tensor|_jit_internal|(nn\.)?functional)$")
_NEED_HOST_MEMORY = {"numpy", "__array__", "pin_memory"}
# The position of an argument that stays on the CPU in a program for GPUs too.
_HOST_ARGUMENTS = {"tensor_split": 1}


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and _RELAYS.match(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return frame


def _tensors_in(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif type(value) in (list, tuple) and value and not isinstance(value[0], int | float):
            yield from _tensors_in(value)


def _adopt(tensor: torch.Tensor) -> None:
    """No mode sees from_numpy, torch.Tensor() or torch.load, so theirs move when first used."""
    site = choices.site_of(tensor)
    if site is None or roles.of_file(site[0]) is not Role.TESTS:
        return
    if choices.place_of(site) in choices.deliberate or roles.of_frame(_caller()) is Role.OTHER:
        return
    if moving.may_promote() and not tensor.is_pinned() and not modules.is_being_built():
        moving.move_in_place(tensor, "cuda")


def _names_a_device(name: str, args: Any, kwargs: Any) -> bool:
    if name == "to":
        return any(isinstance(each, str | torch.device | torch.Tensor) for each in args[1:2])
    return name == "type_as" or bool(kwargs.get("pin_memory"))


def _is_the_users_choice() -> bool:
    """Other code that the tests call passes devices on too, as torch.load does."""
    if roles.of_running_line() is Role.LIBRARY or roles.of_frame(caller := _caller()) is Role.TESTS:
        return True
    return str(caller.f_globals.get("__name__")).startswith("torch.nn.")


def _placed(result: torch.Tensor, name: str, args: Any, kwargs: Any, is_new: bool) -> Any:
    """For a CPU tensor that a call has returned."""
    if kwargs.get("device") is not None or _names_a_device(name, args, kwargs):
        if _is_the_users_choice():
            choices.note_deliberate(result)
    elif name in ("cpu", "pin_memory") and roles.of_running_line() is Role.TESTS:
        choices.note_deliberate(result)
    # A test that asks for a torch.FloatTensor means the dtype.
    elif (is_new or name == "type") and roles.of_frame(_caller()) is Role.TESTS:
        if moving.may_promote():
            coverage.note_gpu_use()
            return moving.promoted(result)
        choices.note_deliberate(result)
    elif (is_new or name in ("cpu", "type")) and roles.of_running_line() is Role.LIBRARY:
        choices.note_default(result, "device" in kwargs)
    return result


def _with_host_arguments(name: str, args: Any) -> Any:
    position = _HOST_ARGUMENTS.get(name, 0)
    if position >= len(args) or not isinstance(tensor := args[position], torch.Tensor):
        return args
    is_excused = roles.of_running_line() is not Role.LIBRARY or modules.is_being_built()
    if not (is_excused and tensor.is_cuda):
        return args
    return (*args[:position], moving.on_host(tensor), *args[position + 1 :])


def _call(func: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Any:
    """What CUDA refuses, through no fault of the library, runs on the CPU."""
    __tracebackhide__ = True
    try:
        return func(*args, **kwargs)
    except Exception as error:
        attached = reporter.attached_to(error)
        finding = attached and attached.finding
        writes = re.search(r"[^_]_$|^__(setitem|i\w+)__$|^backward$", name) or "out" in kwargs
        if writes or not (finding and assumptions.reason_in(finding)):
            raise
        reporter.current().ledger.add(finding, "expected")
    args, kwargs = moving.on_host((args, kwargs))
    return tree_map_only(torch.Tensor, moving.promoted, func(*args, **kwargs))


class Promotion(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if moving.is_suspended():
            with torch._C.DisableTorchFunction():
                args, kwargs = tree_map_only(torch.Tensor, moving.demoted, (args, kwargs))
            return func(*args, **kwargs)
        name, is_new = getattr(func, "__name__", ""), True
        with torch._C.DisableTorchFunction():  # or the program's subclasses and modes would run
            for tensor in _tensors_in((*args, *kwargs.values()) if kwargs else args):
                is_new = False
                if tensor.is_cpu and moving.is_plain(tensor) and name not in _NEED_HOST_MEMORY:
                    _adopt(tensor)
                if tensor.is_cuda:
                    coverage.note_gpu_use()
            if name in _NEED_HOST_MEMORY or name in _HOST_ARGUMENTS:
                args = _with_host_arguments(name, args)
        result = _call(func, name, args, kwargs)
        with torch._C.DisableTorchFunction():
            if moving.is_plain(result) and result.is_cpu:
                return _placed(result, name, args, kwargs, is_new or name == "tensor")
        return result


def _within_the_mode(original: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if any(isinstance(mode, Promotion) for mode in _get_current_function_mode_stack()):
        return original(*args, **kwargs)
    with Promotion():
        return original(*args, **kwargs)


def install() -> None:
    Promotion().__enter__()
    Patch("threading:Thread._bootstrap_inner", "--promote in threads").wrap(_within_the_mode)
    # A mode is off within the calls that it handles, and backward() is one.
    Patch("torch.autograd:_engine_run_backward", "--promote in backward passes").wrap(
        _within_the_mode
    )

    @Patch(
        "torch.testing._comparison:TensorLikePair._compare_attributes",
        "comparing promoted tensors with CPU values",
    ).wrap
    def compare(original: Any, pair: Any, actual: torch.Tensor, expected: torch.Tensor) -> None:
        __tracebackhide__ = True
        is_mixed = {actual.device.type, expected.device.type} == {"cpu", "cuda"}
        if is_mixed and not moving.is_suspended() and roles.of_running_line() is Role.TESTS:
            pair.check_device = False
        original(pair, actual, expected)
