"""How much a run checked, and the `unchecked` warnings for what it did not."""

from collections.abc import Iterator, Sequence

from _devcheck.findings.record import Finding, Place, Report, Usage

from .events import (
    CudaStarted,
    DevicesHidden,
    Escaped,
    Event,
    Joined,
    NestedReport,
    Used,
    of_type,
    processes_with,
)


def usage(events: Sequence[Event]) -> Usage:
    counts = of_type(events, Used)
    busy = {event.process for event in counts if event.ops}
    # One that was killed did not get to count, so it has the benefit of the doubt.
    busy |= processes_with(events, CudaStarted) - processes_with(counts, Used)
    devices = {(event.node, device) for event in counts for device in event.devices}
    return Usage(sum(event.ops for event in counts), len(devices), len(busy))


def unchecked(message: str, hint: str, location: Place | None = None) -> Finding:
    return Finding.of("unchecked", message, hint=hint, location=location)


def _hidden_devices(events: Sequence[Event], report: Report, devices: int) -> Iterator[Finding]:
    for event in of_type(events, DevicesHidden):
        # Beside processes that do use a GPU, these two values are meant for a helper.
        if not (report.checked.processes and event.setting in ("", "-1")):
            yield unchecked(
                f"CUDA_VISIBLE_DEVICES={event.setting!r} hides every simulated GPU, so the "
                "program found none",
                f"unset it, or name devices below {devices}; the `devices` setting simulates more",
                Place(*event.place) if event.place else None,
            )


def warnings(events: Sequence[Event], report: Report, devices: int) -> list[Finding]:
    joined = {event.pid for event in of_type(events, Joined)}
    found = list(_hidden_devices(events, report, devices)) + [
        unchecked(event.message, event.hint)
        for event in of_type(events, Escaped)
        if event.descendant not in joined
    ]
    if found or report.checked.processes or report.errors:
        return found
    if joined or of_type(events, NestedReport):
        message = "no tensor was ever on a simulated GPU, so nothing was checked"
        return [unchecked(message, 'make the program or its tests choose "cuda"')]
    message = "no Python process imported torch, so nothing was checked"
    return [unchecked(message, "name the command that runs the PyTorch program")]
