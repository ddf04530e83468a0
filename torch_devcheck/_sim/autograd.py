"""Backward passes: run them on the calling thread, and explain gradients on the wrong device."""

import dataclasses
import re
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

from .. import _versions
from .._findings import hints
from .._findings.explainer import describe_tensor
from .._findings.record import Finding
from . import reporting
from .native import native
from .patching import wrap

_INVALID = re.compile(
    r"(?:Function (?P<function>\S+) returned an )?invalid gradient at index (?P<index>\d+) - "
    r"expected device (?P<wanted>\S+) but got (?P<device>\S+)"
)
# Descriptions of the gradients that this thread last handed to the engine; never the tensors.
_handed_over = threading.local()


def _remember(source: str, gradients: object) -> None:
    members = gradients if isinstance(gradients, tuple | list) else (gradients,)
    described = [
        (native.origin(each), each.device, each.dtype, each.shape)
        for each in members
        if type(each) is torch.Tensor and not each.is_nested
    ]
    setattr(_handed_over, source, described)


class _SingleThreadedEngine:
    """Autograd's device threads have no Python stack to blame, and can abort at exit."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        _remember("seeds", args[1] if len(args) > 1 else ())
        # Thread-local, so it is set for every call.
        with torch.autograd.set_multithreading_enabled(False):
            return self._engine.run_backward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


def install() -> None:
    """Call while no device is visible: the engine counts devices for its threads only once."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device="cpu", requires_grad=True).clone().backward()
    variable: Any = torch.autograd.Variable
    variable._execution_engine = _SingleThreadedEngine(variable._execution_engine)

    for name in _versions.backward_methods():

        @wrap(torch.autograd.function.BackwardCFunction, name)
        def apply(original: Any, *args: Any) -> Any:
            __tracebackhide__ = True
            gradients = original(*args)
            _remember("results", gradients)
            return gradients


def explain_invalid_gradient(message: str, frames: Sequence[FrameType]) -> Finding | None:
    if not (match := _INVALID.search(message)):
        return None
    function, device, wanted = match["function"], match["device"], match["wanted"]
    subject = f"{function} returned gradient" if function else "backward() was given gradient"
    text = f"{subject} {match['index']} on {device}, for a tensor on {wanted}"
    finding = Finding("device-mismatch", "error", text)
    for (born, root, copied), found_on, dtype, shape in getattr(
        _handed_over, "results" if function else "seeds", ()
    ):
        if str(found_on) == device:
            description = describe_tensor(torch.empty(shape, dtype=dtype, device="meta"))
            evidence = hints.Evidence(
                found_on, torch.device(wanted), born, root, copied, None, frames
            )
            return dataclasses.replace(
                finding,
                culprit=reporting.explainer.culprit_at((born, root, copied), device, description),
                hint=hints.for_misplaced(evidence),
            )
    return finding
