"""Output-device validation for Python functions."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, overload

import torch
from torch.fx.node import has_side_effect

from _devcheck.support.containers import Found, Path, find_tensors, is_container

from . import _checks
from ._device import DeviceLike, as_torch_device
from ._ops import scriptable
from ._producers import Check, checking_wrapper
from ._symbolic import record, tracer_for

F = TypeVar("F", bound=Callable[..., Any])
HostOutputs = bool | int | str | Iterable[int | str | Path]
# A method's module or, in a traced graph, one of its tensors on each device.
_Owner = torch.nn.Module | list[torch.Tensor]
_ABSTRACT_FORWARDS = [
    inspect.getattr_static(base, "forward", None)
    for base in (object, torch.nn.Module, torch.autograd.Function)
]


def _is_scalar(tensor: torch.Tensor) -> bool:
    return not _checks.is_lazy(tensor) and tensor.dim() == 0


@has_side_effect
@scriptable.scripted_as(scriptable.check_out)
def check_out(out: object, *inputs: object) -> None:
    """Raise RuntimeError unless every tensor in `out` is on the device of every input.

    Both sides may be nested containers; ``None`` and other non-tensors are skipped. As in PyTorch's
    arithmetic, a 0-dim CPU input may accompany inputs on another device.
    """
    if (tracer := tracer_for(out)) is not None:
        record(tracer, check_out, out, *inputs)
        return
    found = _placed(inputs, "inputs")
    placed = [each for each in found if not each.tensor.is_cpu or not _is_scalar(each.tensor)]
    deciding = _first_on_each_device(placed or found)
    for output in _placed(out, "out"):
        for each in deciding:
            if output.tensor.device != each.tensor.device:  # names take time to make
                _checks.check_out(
                    "check_out", output.name, output.tensor, each.name, each.tensor.device
                )


@overload
def checked_outputs(function: F, /, *, host: HostOutputs = ()) -> F: ...
@overload
def checked_outputs(*, host: HostOutputs = ()) -> Callable[[F], F]: ...
def checked_outputs(
    function: Callable[..., Any] | None = None, /, *, host: HostOutputs = ()
) -> Any:
    """Check a function's ``out`` before each call, and the tensors that it returns afterwards.

    They must be on the function's ``device`` argument or that parameter's default, else on the
    device of its tensor inputs (CPU inputs count only if there are no others), else on that of
    ``out``, else on its module's, else on the default device. What a generator yields and what a
    coroutine returns are checked too. On a class, this checks its ``forward``.

    `host` declares outputs that must be on the CPU instead: ``True`` for all, an index, key or
    field name, or a list of them, in which a tuple is a path into nested containers.
    """
    if function is None:
        return functools.partial(checked_outputs, host=host)
    op, declared = getattr(function, "__qualname__", repr(function)), host_paths(host)
    if not isinstance(function, type):
        return _checked(function, op, declared)
    forward = inspect.getattr_static(function, "forward", None)
    if forward not in _ABSTRACT_FORWARDS:
        return _with_checked_forward(function, forward, declared)
    if issubclass(function, list | tuple | Mapping) or dataclasses.is_dataclass(function):
        return _checked(function, op, declared)  # a factory of containers
    warnings.warn(f"checked_outputs: the class {op} has no `forward` to check.", stacklevel=2)
    return function


def _with_checked_forward(cls: Any, forward: Any, declared: list[Path]) -> type:
    op = f"{cls.__qualname__}.forward"
    if isinstance(forward, staticmethod | classmethod):
        cls.forward = type(forward)(_checked(forward.__func__, op, declared))
    else:
        cls.forward = _checked(forward, op, declared)
    return cls


def _checked(function: Callable[..., Any], op: str, declared: list[Path]) -> Callable[..., Any]:
    positional = positional_names(function)

    default_device, owner = _default_of_device(function), getattr(function, "__self__", None)

    def start(*args: Any, **kwargs: Any) -> tuple[Any, Check]:
        arguments: dict[str, Any] = {
            positional[i] if i < len(positional) else f"args[{i}]": value
            for i, value in enumerate(args)
        }
        arguments.update(kwargs)
        out = arguments.pop("out", None)
        module = next(iter(arguments.values()), None) if owner is None else owner
        module = module if isinstance(module, torch.nn.Module) else []
        if not is_container(own := arguments.get("self")) and not isinstance(own, torch.Tensor):
            arguments.pop("self", None)  # what a method's object holds is no input
        expected = _expected_devices(arguments, out, default_device, module)
        check_outputs(op, out, "out", expected, declared)
        result = function(*args, **kwargs)
        return result, lambda value, name: check_outputs(op, value, name, expected, declared)

    def unchecked() -> Callable[..., Any]:
        scriptable.warn_of_lost_checks(op)
        return getattr(function, "__prepare_scriptable__", lambda: function)()

    wrapper = functools.wraps(function)(checking_wrapper(function, start))
    vars(wrapper)["__prepare_scriptable__"] = unchecked
    return wrapper


def host_paths(host: HostOutputs) -> list[Path]:
    if isinstance(host, bool):
        return [()] if host else []
    entries = [host] if isinstance(host, int | str) else host
    return [entry if isinstance(entry, tuple) else (entry,) for entry in entries]


def positional_names(function: Callable[..., object]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # built-in functions such as torch.add have no signature
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class Allowed(NamedTuple):
    """A device that outputs may be on."""

    device: torch.device
    reason: str
    is_doubtful: bool = False


def _default_of_device(function: Callable[..., object]) -> torch.device | None:
    try:
        return as_torch_device(inspect.signature(function).parameters["device"].default)
    except (KeyError, TypeError, ValueError, RuntimeError):  # none, or a word such as "auto"
        return None


@scriptable.left_out
def _expected_devices(
    arguments: dict[str, Any], out: object, default_device: DeviceLike | None, module: _Owner
) -> list[Allowed]:
    if (tracer := tracer_for(out)) is not None:
        held = list({each.device: each for each in _held_by(module)}.values())
        return record(tracer, _expected_devices, arguments, out, default_device, held)
    if arguments.get("device") is not None:
        return [Allowed(as_torch_device(arguments["device"]), "the `device` argument")]
    if "device" not in arguments and default_device is not None:
        return [Allowed(as_torch_device(default_device), "the default of `device`")]
    inputs = [each for name, value in arguments.items() for each in _placed(value, name)]
    deciding = [each for each in inputs if not each.tensor.is_cpu] or inputs
    deciding = deciding or _placed(out, "out")
    if deciding:
        firsts = _first_on_each_device(deciding)
        return [Allowed(each.tensor.device, f"the device of `{each.name}`") for each in firsts]
    held = _held_by(module)
    own = [Allowed(d, "its module's device") for d in dict.fromkeys([each.device for each in held])]
    # dynamo cannot trace get_default_device().
    usual = torch.empty(0).device if torch.compiler.is_compiling() else torch.get_default_device()
    return [*own, Allowed(usual, "the default device", is_doubtful=bool(own))]


def _held_by(module: _Owner) -> list[torch.Tensor]:
    return module if isinstance(module, list) else [*module.parameters(), *module.buffers()]


def _first_on_each_device(found: list[Found]) -> list[Found]:
    firsts: list[Found] = []
    for each in found:
        if each.tensor.device not in [first.tensor.device for first in firsts]:
            firsts.append(each)
    return firsts


def _placed(value: object, name: str) -> list[Found]:
    return [each for each in find_tensors(value, name) if not each.is_host_side]


@has_side_effect
@scriptable.left_out
def check_outputs(
    op: str, outputs: object, name: str, expected: list[Allowed], declared: list[Path]
) -> None:
    if (tracer := tracer_for(expected)) is not None:
        if outputs is not None:
            record(tracer, check_outputs, op, outputs, name, expected, declared)
        return
    for output in find_tensors(outputs, name):
        on_host = output.is_host_side or any(_is_under(output, path, outputs) for path in declared)
        allowed = (
            [Allowed(torch.device("cpu"), "as it is declared host-side")] if on_host else expected
        )
        fitting = [each for each in allowed if _checks.matches(output.tensor.device, each.device)]
        if fitting and not fitting[0].is_doubtful:
            continue
        device, reason, _ = allowed[0]
        alternative = output.tensor.is_cpu and ", or declare it with checked_outputs(host=...)"
        message = (
            f"{op}: expected `{output.name}` on {device}, {reason}, but it is on "
            f'{output.tensor.device}. Allocate it with device="{device}"{alternative or ""}.'
        )
        if not fitting:
            raise RuntimeError(message)
        if not torch.compiler.is_compiling():  # a warning would break the graph
            warnings.warn(message, stacklevel=4)


def _is_under(output: Found, path: Path, outputs: object) -> bool:
    # A position also selects a named tuple's field, and may count from the end.
    if path and isinstance(path[0], int) and isinstance(outputs, list | tuple):
        keys = list(getattr(outputs, "_fields", range(len(outputs))))
        if -len(keys) <= path[0] < len(keys):
            path = (keys[path[0]], *path[1:])
    return output.path[: len(path)] == path
