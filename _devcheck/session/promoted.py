"""How much of a run --promote brought to the GPU."""

from collections.abc import Sequence

from _devcheck.findings.record import Finding

from .coverage import unchecked
from .events import AssumedCpu, Event, ReachedGpu, TestBegan, of_type


def notices(events: Sequence[Event]) -> list[str]:
    if not (tests := {event.test for event in of_type(events, TestBegan)}):
        return []
    reaches = [event for event in of_type(events, ReachedGpu) if event.test in tests]
    reached = {event.test for event in reaches}
    in_library = {event.test for event in reaches if event.is_in_library}
    text = f"{len(reached):,} of {len(tests):,} test{'s' * (len(tests) > 1)} reached the GPU"
    text += f", {len(in_library):,} of them in the library's code" * bool(reached)
    skipped = {event.test for event in of_type(events, AssumedCpu)}
    return [text + f"; {len(skipped):,} skipped for assuming the CPU" * bool(skipped)]


def warnings(events: Sequence[Event]) -> list[Finding]:
    """Where nothing at all reached the GPU, coverage.py says so."""
    reaches = of_type(events, ReachedGpu)
    if not reaches or any(event.is_in_library for event in reaches):
        return []
    message = (
        "no promoted tensor reached a library of yours, so no forgotten device= could be found"
    )
    hint = (
        "the tests and the script are not checked, only what they import; name an installed "
        "library with the `user-code` setting"
    )
    return [unchecked(message, hint)]
