"""The findings of a running kernel. Each stands at the kernel's line, with the launch beside it."""

import dataclasses
from typing import NoReturn, Protocol

from _devcheck.blame.explainer import describe_tensor
from _devcheck.blame.origin import Site
from _devcheck.findings.record import Finding
from _devcheck.support.simulation_state import NotSimulatedError

from ... import origins
from ...errors import reporter
from . import tuning
from .memory import Fault
from .stops import Faulted

LAUNCH = "launched at"
_HINTS = {
    "bounds": "mask the lanes that lie outside, and check the sizes and strides that it is given",
    "wrap": "convert to tl.int64 before multiplying, as in tl.program_id(0).to(tl.int64) * stride",
    "alignment": "a pointer must be a multiple of the size of what it is cast to point at",
}


class Program(Protocol):
    name: str
    site: Site
    grid_idx: tuple[int, int, int]


def _in_kernel(program: Program, finding: Finding) -> Finding:
    return reporter.current().within(finding, program.site, LAUNCH)


def _span(first: int, last: int) -> str:
    return f"element {first}" if first == last else f"elements {first} to {last}"


def _describe(fault: Fault) -> str:
    region, size = fault.region, fault.itemsize
    low, high = int(fault.offsets.min()), int(fault.offsets.max())
    if region is None:
        return "through a null pointer" if low == 0 else "at an address in no live allocation"
    name = f"`{region.name}`" if region.name else "the allocation that a loaded pointer is in"
    if fault.cause == "alignment":
        return f"{size} bytes at byte {low - region.start} of {name}, which is misaligned"
    reached = f"{_span((low - region.start) // size, (high - region.start) // size)} of {name}"
    if fault.cause == "wrap":
        return f"{reached}, at an offset that has wrapped in int32"
    first, end = -(region.start // size), (len(region.bytes) - region.start) // size
    return f"{reached}, " + (
        f"whose memory holds {_span(first, end - 1)}" if end > first else "which is empty"
    )


def out_of_bounds(program: Program, fault: Fault) -> None:
    """Raises, unless the run keeps going."""
    active, op = reporter.current(), f"triton::{program.name}"

    def explain() -> Finding:
        message = f"program {program.grid_idx} of {program.name} {fault.verb} {_describe(fault)}"
        message += tuning.circumstances()
        finding = _in_kernel(
            program, active.here("out-of-bounds", message, op, _HINTS[fault.cause])
        )
        if fault.region is None or (tensor := fault.region.tensor) is None:
            return finding
        culprit = active.explainer.culprit_at(
            origins.origin_of(tensor), str(tensor.device), describe_tensor(tensor)
        )
        return dataclasses.replace(
            finding, culprit=dataclasses.replace(culprit, argument=fault.region.name)
        )

    if not active.carries_on_after("out-of-bounds"):
        words = "Illegal memory access in a Triton kernel. A GPU may crash or corrupt memory here."
        raise Faulted(active.error(RuntimeError, words, explain()))
    active.ledger.add_lazily((op, program.site, fault.region and fault.region.name), explain)


def failed_assertion(program: Program, text: str) -> NoReturn:
    active = reporter.current()
    message = (
        f"program {program.grid_idx} of {program.name} failed an assertion"
        + f": {text}" * bool(text)
    )
    finding = _in_kernel(program, active.here("device-assert", message, f"triton::{program.name}"))
    raise Faulted(active.error(RuntimeError, "CUDA error: device-side assert triggered", finding))


def unsupported(program: Program, feature: str) -> NotSimulatedError:
    active = reporter.current()
    finding = active.not_simulated_finding(
        f"in Triton's {program.name}, {feature}", f"triton::{program.name}"
    )
    return active.not_simulated_error(_in_kernel(program, finding))
