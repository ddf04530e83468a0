"""Output-device validation for Python functions."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

import torch

from _devcheck.support.containers import Found, Path, find_tensors

from . import _checks
from ._device import as_torch_device

P = ParamSpec("P")
R = TypeVar("R")
HostOutputs = bool | int | str | Iterable[int | str | Path]


def check_out(out: object, *inputs: object) -> None:
    """Raise RuntimeError unless every tensor in `out` is on the device of every input.

    Both sides may be nested containers; ``None`` and other non-tensors are skipped. As in PyTorch's
    arithmetic, a 0-dim CPU input may accompany inputs on another device.
    """
    found = find_tensors(inputs, "inputs")
    placed = [each for each in found if each.tensor.dim() > 0 or not each.tensor.is_cpu]
    for output in find_tensors(out, "out"):
        for each in placed or found:
            _checks.check_out(
                "check_out", output.name, output.tensor, each.name, each.tensor.device
            )


@overload
def checked_outputs(function: Callable[P, R], /, *, host: HostOutputs = ()) -> Callable[P, R]: ...
@overload
def checked_outputs(*, host: HostOutputs = ()) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def checked_outputs(function: Callable[P, R] | None = None, /, *, host: HostOutputs = ()) -> Any:
    """Check a function's ``out`` before each call, and the tensors that it returns afterwards.

    They must be on the function's ``device`` argument if it is given one, else on the device of
    its tensor inputs (CPU inputs count only if there are no others), else on that of ``out``,
    else on the default device.

    `host` declares outputs that must be on the CPU instead: ``True`` for all, an index, key or
    field name, or a list of them, in which a tuple is a path into nested containers.
    """
    if function is None:
        return functools.partial(checked_outputs, host=host)
    op = getattr(function, "__qualname__", repr(function))
    declared = host_paths(host)
    positional = positional_names(function)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        arguments: dict[str, Any] = {
            positional[i] if i < len(positional) else f"args[{i}]": value
            for i, value in enumerate(args)
        }
        arguments.update(kwargs)
        out = arguments.pop("out", None)
        expected = _expected_devices(arguments, out)
        check_outputs(op, out, "out", expected, declared)
        result = function(*args, **kwargs)
        check_outputs(op, result, "result", expected, declared)
        return result

    return checked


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


def _expected_devices(arguments: dict[str, Any], out: object) -> list[tuple[torch.device, str]]:
    """The devices that outputs may be on, each with the reason."""
    if arguments.get("device") is not None:
        return [(as_torch_device(arguments["device"]), "the `device` argument")]
    inputs = [each for name, value in arguments.items() for each in find_tensors(value, name)]
    deciding = [each for each in inputs if not each.tensor.is_cpu] or inputs
    deciding = deciding or find_tensors(out, "out")
    reasons = [(each.tensor.device, f"the device of `{each.name}`") for each in deciding]
    return reasons or [(torch.get_default_device(), "the default device")]


def check_outputs(
    op: str,
    outputs: object,
    name: str,
    expected: list[tuple[torch.device, str]],
    declared: list[Path],
) -> None:
    for output in find_tensors(outputs, name):
        on_host = any(_is_under(output, path, outputs) for path in declared)
        allowed = [(torch.device("cpu"), "as it is declared host-side")] if on_host else expected
        if not any(_checks.matches(output.tensor.device, device) for device, _ in allowed):
            device, reason = allowed[0]
            alternative = output.tensor.is_cpu and ", or declare it with checked_outputs(host=...)"
            raise RuntimeError(
                f"{op}: expected `{output.name}` on {device}, {reason}, but it is on "
                f'{output.tensor.device}. Allocate it with device="{device}"{alternative or ""}.'
            )


def _is_under(output: Found, path: Path, outputs: object) -> bool:
    # A position also selects a named tuple's field, and may count from the end.
    if path and isinstance(path[0], int) and isinstance(outputs, list | tuple):
        keys = list(getattr(outputs, "_fields", range(len(outputs))))
        if -len(keys) <= path[0] < len(keys):
            path = (keys[path[0]], *path[1:])
    return output.path[: len(path)] == path
