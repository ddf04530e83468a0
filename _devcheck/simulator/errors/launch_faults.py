"""What is wrong with the launch of another library's compiled kernel."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import torch

from _devcheck.blame.explainer import Operand
from _devcheck.blame.origin import Origin
from _devcheck.findings.record import Culprit, Finding
from _devcheck.support import launch_hints

from .. import native
from . import reporter
from .misplacement import live_frames

_ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"


class Pointer(NamedTuple):
    position: int
    address: int
    device: int  # -1 for the host
    size: int
    origin: tuple


def title(kernel: str, library: str) -> str:
    return (f"the kernel {kernel}" if kernel else "a kernel") + f" of {library}" * bool(library)


def _culprit_of(pointer: Pointer) -> Culprit | None:
    """None for host memory that is no tensor's. A kernel may well not follow such a pointer."""
    explainer, frames = reporter.current().explainer, live_frames()
    for holding in explainer.held(frames):
        tensor = holding.value
        start = native.storage_address(tensor)
        if start and start <= pointer.address < start + tensor.untyped_storage().nbytes():
            return explainer.culprit_of(Operand(holding.name, tensor), frames)
    if pointer.device < 0:
        return None
    return explainer.culprit_at(
        Origin(*pointer.origin), f"cuda:{pointer.device}", f"{pointer.size} bytes"
    )


def misplaced(name: str, device: int, pointers: Sequence[Pointer]) -> tuple[Finding, str] | None:
    """With CUDA's words."""
    for pointer in pointers:
        with torch._C.DisableTorchFunction():
            if (culprit := _culprit_of(pointer)) is None:
                continue
        place, hint = "cpu", "move it to the GPU, and have the extension check its arguments"
        if pointer.device >= 0:
            place = f"cuda:{pointer.device}"
            hint = f"{launch_hints.GUARD}, or call it under `torch.cuda.device({pointer.device})`"
        message = (
            f"{name} is launched on cuda:{device}, but its argument {pointer.position + 1} "
            f"is on {place}"
        )
        finding = reporter.current().here("device-mismatch", message, hint=hint)
        return dataclasses.replace(finding, culprit=culprit), _ILLEGAL_ACCESS
    return None


def refused(name: str, refusal: str) -> tuple[Finding, str]:
    """With CUDA's words."""
    message, hint = f"{name} cannot be launched: {refusal}", launch_hints.for_refusal(refusal)
    cause = "invalid argument" if "shared memory" in refusal else "invalid configuration argument"
    return reporter.current().here("unsupported-call", message, hint=hint), f"CUDA error: {cause}"


def note_wrong_stream(name: str, stream: int) -> None:
    active = reporter.current()
    message = f"{name} is launched on {launch_hints.stream_name(stream)}, not on the current one"
    active.survive(
        (name, native.current_site()),
        lambda: active.here("stream-race", message, hint=launch_hints.CURRENT_STREAM),
    )


def note_skipped(name: str) -> None:
    active = reporter.current()
    message = f"{name} was skipped, and what it could write is made up"
    active.ledger.add(active.here("unverified", message))
