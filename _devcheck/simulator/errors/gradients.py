"""Explaining a gradient on the wrong device, which the engine refuses without naming a tensor."""

import dataclasses
import re
import threading
import weakref
from collections.abc import Sequence
from types import FrameType

import torch

from _devcheck.blame import hints
from _devcheck.blame.explainer import describe_tensor
from _devcheck.findings.record import Finding

from .. import origins
from . import reporter

_INVALID = re.compile(
    r"(?:Function (?P<function>\S+) returned an )?invalid gradient at index (?P<index>\d+) - "
    r"expected device (?P<wanted>\S+) but got (?P<device>\S+)"
)
# Descriptions of the gradients that this thread last handed to the engine; never the tensors.
# Not a threading.local, which a backward pass does not share with its caller.
_handed_over: weakref.WeakKeyDictionary[threading.Thread, dict] = weakref.WeakKeyDictionary()


def remember(source: str, gradients: object) -> None:
    members = gradients if isinstance(gradients, tuple | list) else (gradients,)
    described = [
        (origins.origin_of(each), each.device, each.dtype, each.shape)
        for each in members
        if type(each) is torch.Tensor and not each.is_nested
    ]
    _handed_over.setdefault(threading.current_thread(), {})[source] = described


def is_invalid_gradient(message: str) -> bool:
    return _INVALID.search(message) is not None


def explain_invalid_gradient(message: str, frames: Sequence[FrameType]) -> Finding | None:
    if not (match := _INVALID.search(message)):
        return None
    function, device, wanted = match["function"], match["device"], match["wanted"]
    subject = f"{function} returned gradient" if function else "backward() was given gradient"
    text = f"{subject} {match['index']} on {device}, for a tensor on {wanted}"
    finding, explainer = Finding.of("device-mismatch", text), reporter.current().explainer
    for origin, found_on, dtype, shape in _handed_over.get(threading.current_thread(), {}).get(
        "results" if function else "seeds", ()
    ):
        if str(found_on) == device:
            description = describe_tensor(torch.empty(shape, dtype=dtype, device="meta"))
            culprit = explainer.culprit_at(origin, device, description)
            evidence = hints.Evidence(found_on, torch.device(wanted), origin, frames=frames)
            return explainer.with_hint(dataclasses.replace(finding, culprit=culprit), evidence)
    return finding
