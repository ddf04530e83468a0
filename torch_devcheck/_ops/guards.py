"""``expect_device`` and ``expect_same_device``, on tensors and on what holds them."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.fx.node import has_side_effect
from torch.nn import Module, Parameter

from _devcheck.support.containers import Found, find_tensors, is_container

from .. import _checks
from .._checks import refuses_our_ops
from .._device import DeviceLike, as_torch_device
from .._symbolic import UNTRACED_GETATTR, record, tracer_for
from . import fakes, scriptable
from .library import ops
from .scriptable import scripted_as

_expect_device = ops.expect_device.default
_expect_same_device = ops.expect_same_device.default
_SAME = "devcheck::expect_same_device"
_HOLDERS = " A list, tuple, dict, dataclass or module that holds tensors is taken too."


def _holds_tensors(value: object) -> bool:
    return isinstance(value, Module) or is_container(value)


def _is_plain_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) and not hasattr(value, "_fields")


def _lists_its_tensors(value: Any) -> bool:
    """Whether iterating over it, and not opening it, gives what to check."""
    if isinstance(value, tuple | Proxy | str | Module):
        return False
    if isinstance(value, Mapping):  # an optimizer's state has tensors for keys
        return all(isinstance(key, Tensor) for key in value)
    return isinstance(value, Iterable)


def _tensors_in(op: str, value: Any, name: str) -> list[Found]:
    # A list of numbers was meant to be a tensor, and would pass for want of one.
    if _is_plain_sequence(value) and value and all(isinstance(it, int | float) for it in value):
        _checks.check_tensor(op, name, value, " It holds only numbers.")
    found = find_tensors(value, name, opens_modules=True)
    if not (found or _holds_tensors(value)):
        _checks.check_tensor(op, name, value, _HOLDERS)
    return [each for each in found if not each.is_host_side]


@has_side_effect
@scripted_as(scriptable.expect_device)
def expect_device(x: object, device: DeviceLike, label: str = "") -> None:
    """Raise RuntimeError unless `x` is on `device`; `label` names `x` in the message.

    `x` is a tensor, or a list, tuple, mapping, dataclass or module, of which every tensor is
    checked. A device with no index matches any index. The check stays in compiled, exported, traced
    and scripted graphs.
    """
    # The usual case, kept cheap.
    if (type(x) is Tensor or type(x) is Parameter) and Module.__getattr__ is UNTRACED_GETATTR:
        _expect_device(
            x, device if type(device) is torch.device else as_torch_device(device), label
        )
        return
    if (tracer := tracer_for(x)) is not None:
        record(tracer, expect_device, x, device, label, opens_modules=True)
        return
    if type(device) is not torch.device:
        device = as_torch_device(device)
    if not isinstance(x, Tensor):
        for each in _tensors_in("devcheck::expect_device", x, label or "x"):
            expect_device(each.tensor, device, each.name)
    elif refuses_our_ops(x):
        fakes.expect_device(x, device, label)
    else:
        _expect_device(x, device, label)


@has_side_effect
@scripted_as(scriptable.expect_same_device)
def expect_same_device(tensors: Any, label: str = "") -> None:
    """Raise RuntimeError unless all `tensors`, 0-dim ones too, are on one device.

    `tensors` is a mapping, dataclass or module, or an iterable of tensors and of those.
    """
    if type(tensors) is not list and type(tensors) is not tuple:
        if isinstance(tensors, Tensor):
            raise TypeError("expect_same_device takes one list: expect_same_device([a, b]).")
        if not _lists_its_tensors(tensors):
            return _expect_same_device_within(tensors, label)
        tensors = list(tensors)
    for each in tensors:
        if type(each) is not Tensor and (not isinstance(each, Tensor) or refuses_our_ops(each)):
            return _expect_same_device_within(tensors, label)
    if Module.__getattr__ is not UNTRACED_GETATTR and tracer_for(tensors) is not None:
        return _expect_same_device_within(tensors, label)
    _expect_same_device(tensors, label)


def _expect_same_device_within(tensors: Any, label: str) -> None:
    if (tracer := tracer_for(tensors)) is not None:
        record(tracer, expect_same_device, tensors, label, opens_modules=True)
        return
    name = label or "tensors"
    # The caller listed these, so one that holds nothing to check is a mistake.
    for index, member in enumerate(tensors if _is_plain_sequence(tensors) else ()):
        if not _holds_tensors(member):
            _checks.check_tensor(_SAME, f"{name}[{index}]", member, _HOLDERS)
    found = _tensors_in(_SAME, tensors, name)
    for each in found[1:]:
        pair = {found[0].name: found[0].tensor, each.name: each.tensor}
        is_refused = any(refuses_our_ops(tensor) for tensor in pair.values())
        if is_refused or not torch.compiler.is_compiling():  # dynamo would hide Python's error
            _checks.check_same_device(_SAME, pair)
        if not is_refused:  # for a graph, which keeps only ops
            _expect_same_device([found[0].tensor, each.tensor], f"({found[0].name}, {each.name})")
