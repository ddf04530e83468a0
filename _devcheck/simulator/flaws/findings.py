"""A flaw, in words: where the value went wrong, where it mattered, the tensor, and the fix."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import torch

from _devcheck.blame.origin import Origin, Site
from _devcheck.findings.record import Culprit, Finding
from _devcheck.support.folders import PACKAGE
from _devcheck.support.names import dtype_name, short_name

from .. import native, origins
from ..errors import reporter

# In the order of csrc/sim/flaws/flaw.h.
_KINDS = ("half-precision", "unwritten-memory", "conflicting-writes", "not-reproducible")
_PLUMBING = (f"{torch.__path__[0]}{os.sep}", f"{PACKAGE}{os.sep}")
# torch.library.opcheck compares an argument with its old self, only to learn whether it is written.
_SCHEMA_CHECK = os.path.join("torch", "_subclasses", "schema_check_mode.py")


class Subject(NamedTuple):
    address: int
    device: int
    origin: tuple
    dtype: torch.dtype
    sizes: list[int]


class Flaw(NamedTuple):
    number: int
    op: str | None  # that made it; for unwritten memory, the first that read it, if any has
    site: Site | None
    forward_site: Site | None
    stack: list[Site]
    tensor: tuple
    inputs: list[tuple]
    magnitude: float
    underflowed_op: str | None
    underflowed_site: Site | None
    guard: float
    host_site: Site | None  # that allocated it, if it was uploaded unwritten

    @property
    def kind(self) -> str:
        return _KINDS[self.number]


def _half_precision(flaw: Flaw, op: str) -> tuple[str, str]:
    if flaw.underflowed_op is None:
        return (
            f"{op} overflows float16: it would give {flaw.magnitude:.3g}, and the most is 65504",
            "compute this part in float32 or bfloat16, outside autocast if that is on",
        )
    if flaw.guard:
        return (
            f"{op} gives inf or NaN, since the guard {flaw.guard:g} is 0 in float16",
            "convert to float32 first, or use a guard of 1e-4 or more",
        )
    return (
        f"{op} gives inf or NaN, since {short_name(flaw.underflowed_op)} gave 0 only in float16",
        "convert to float32 before the value underflows, or use a fused op such as log_softmax",
    )


def _message_and_hint(flaw: Flaw) -> tuple[str, str]:
    op = short_name(flaw.op or "").replace("_index_put_impl_", "index_put_")
    if flaw.kind == "unwritten-memory":
        return (
            f"{op} reads memory that was never written" if op else "this memory was never written",
            "fill it first or make it with zeros; after to_empty(), initialise what no checkpoint "
            "has, such as buffers that are not persistent",
        )
    if flaw.kind == "conflicting-writes":
        return (
            f"{op} writes different values to one element, and a GPU may keep any of them",
            "make the indices unique, or combine the values with scatter_reduce or accumulate=True",
        )
    if flaw.kind == "not-reproducible":
        return (
            f"{op} adds atomically on CUDA, although the program asked for repeatable results",
            "call torch.use_deterministic_algorithms(True), which takes a deterministic kernel or "
            "refuses the op",
        )
    return _half_precision(flaw, op)


def _library_line(stack: Sequence[Site]) -> Site | None:
    """The innermost one outside PyTorch, if it is a library's and not the user's."""
    for file, line in stack:
        if native.user_site(file, line):
            break
        if "-packages" in file and not file.startswith(_PLUMBING):
            return file, line
    return None


class _Names:
    """Of the tensors in reach, by their storages' addresses."""

    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._held = {}
        for holding in reversed(list(reporter.current().explainer.held(frames))):
            self._held[native.storage_address(holding.value)] = holding

    def at(self, address: int) -> str | None:
        return self._held[address].name if address in self._held else None

    def of(self, subject: Subject, of_a_model: bool = False) -> str | None:
        holding = self._held.get(subject.address)
        # Another tensor may have got the address since.
        is_same = holding and origins.origin_of(holding.value).born == Origin(*subject.origin).born
        return holding.name if holding and is_same and (holding.link or not of_a_model) else None


def _culprit(flaw: Flaw, names: _Names) -> Culprit:
    tensor = Subject(*flaw.tensor)
    weights = (names.of(Subject(*each), of_a_model=True) for each in flaw.inputs)
    weight = next(filter(None, weights), None)
    return Culprit(
        None,
        f"cuda:{tensor.device}",
        names.of(tensor) or (weight and f"computed with {weight}"),
        f"{dtype_name(tensor.dtype)}{tensor.sizes}",
        reporter.current().explainer.place(Origin(*tensor.origin).born),
    )


def _places(flaw: Flaw) -> Iterator[tuple[str, Site | None]]:
    yield "within a library", _library_line(flaw.stack)
    yield "the forward op", flaw.forward_site
    if flaw.underflowed_site != flaw.site:
        yield "it became 0 here", flaw.underflowed_site
    if flaw.kind == "unwritten-memory":
        yield "allocated here", flaw.host_site or Origin(*Subject(*flaw.tensor).origin).born


def _describe_sink(sink: native.Sink, name: str | None) -> str:
    if sink == native.Sink.PARAMETER:
        return f"it reaches the parameter `{name}`" if name else "it reaches a parameter"
    subject = f"`{name}`" if name else "it"
    return f"{subject} is saved" if sink == native.Sink.FILE else f"{subject} reaches the host"


def report(facts: tuple, sink: native.Sink, address: int, frames: Sequence[FrameType]) -> None:
    """`address` is that of the storage in which the flaw has come to matter."""
    active, flaw = reporter.current(), Flaw(*facts)
    if any(file.endswith(_SCHEMA_CHECK) for file, _ in flaw.stack):
        return

    def explain() -> Finding:
        with torch._C.DisableTorchFunction():
            names = _Names(frames)
            culprit, name = _culprit(flaw, names), names.at(address)
        message, hint = _message_and_hint(flaw)
        finding = active.here(flaw.kind, message, flaw.op or "", hint)
        role = _describe_sink(sink, name)
        return dataclasses.replace(
            finding,
            location=active.explainer.place(flaw.site) or finding.location,
            culprit=culprit,
            related=active.explainer.related([*_places(flaw), (role, native.current_site())]),
        )

    born = Origin(*Subject(*flaw.tensor).origin).born
    active.survive((flaw.kind, flaw.op, flaw.site, flaw.forward_site, born), explain)
