"""Process-wide settings that a test may leave changed."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch

from _devcheck.findings.record import Finding, Place
from _devcheck.findings.text import render_finding
from _devcheck.support.simulation_state import is_simulating


def tell(item: pytest.Item, finding: Finding) -> None:
    """Put a finding in the summary or, if there is none, among pytest's warnings."""
    if item.config.getoption("devcheck") and is_simulating():
        from _devcheck.simulator.errors import reporter

        reporter.current().ledger.add(finding)
    else:
        warnings.warn(pytest.PytestWarning(render_finding(finding)), stacklevel=2)


def _if_started(read: Callable[[], int]) -> Callable[[], int]:
    return lambda: read() if torch.cuda.is_initialized() else 0  # asking would start CUDA


def _default_device() -> torch.device | None:
    # Not torch.get_default_device(), which adds the current index to "cuda".
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return None if context is None or context.device.type == "cpu" else context.device


def _side_stream() -> torch.Stream | None:
    stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
    return stream if stream is not None and stream.stream_id else None


_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    # A capture that fails leaves its stream current.
    "current stream": (
        _side_stream,
        lambda stream: torch.cuda.set_stream(stream or torch.cuda.default_stream()),
    ),
    "current CUDA device": (_if_started(torch.cuda.current_device), torch.cuda.set_device),
    "default device": (_default_device, torch.set_default_device),
    "sync debug mode": (
        _if_started(torch.cuda.get_sync_debug_mode),
        torch.cuda.set_sync_debug_mode,
    ),
}


@contextlib.contextmanager
def restored(item: pytest.Item) -> Iterator[None]:
    before = {name: read() for name, (read, _) in _SETTINGS.items()}
    yield
    leaks = []
    for name, (read, write) in _SETTINGS.items():
        if (now := read()) != before[name]:
            write(before[name])
            leaks.append(f"the {name} at {'cpu' if now is None else now}")
    if leaks:
        file, line, _ = item.location
        message = f"{item.name} left {' and '.join(leaks)}; it has been restored"
        tell(item, Finding.of("state-leak", message, location=Place(file, (line or 0) + 1)))


class Restorer:
    @pytest.fixture(autouse=True)
    def _devcheck_state(self, request: pytest.FixtureRequest) -> Iterator[None]:
        # A fixture, so that what a wider-scoped one sets on purpose is not taken for a leak.
        with restored(request.node):
            yield
