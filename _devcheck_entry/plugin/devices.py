"""The `devcheck_device` fixture and the markers. They work with and without the simulator."""

import ast
import contextlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import pytest
import torch

import torch_devcheck
from torch_devcheck._findings.hints import is_bare_factory
from torch_devcheck._findings.record import Finding, Place

from . import state


def parametrize(metafunc: pytest.Metafunc) -> None:
    for marker in metafunc.definition.iter_markers("parametrize"):
        if "devcheck_device" in marker.args[0]:  # the test chooses for itself
            return
    gpus: list[Any] = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    absent = pytest.param("cuda", marks=pytest.mark.skip(reason="no GPU; --devcheck simulates one"))
    metafunc.parametrize("devcheck_device", ["cpu", *(gpus or [absent])], indirect=True)


def skip_if_lacking(item: pytest.Item) -> None:
    count = torch.cuda.device_count()
    if item.get_closest_marker("devcheck_real_cuda") and (
        torch_devcheck.is_simulating() or not count
    ):
        pytest.skip("needs a real GPU")
    if marker := item.get_closest_marker("devcheck_devices"):
        given = [*marker.args, *marker.kwargs.values()]
        if len(given) != 1 or type(given[0]) is not int:
            pytest.fail(
                "devcheck_devices takes one number, as in devcheck_devices(2)", pytrace=False
            )
        if count < given[0]:
            pytest.skip(f"needs {given[0]} CUDA devices, and there are {count}")


def _default_cpu_lines(item: pytest.Item) -> list[Place]:
    """The lines of the test that call a factory without device= and do not move the result."""
    try:
        lines, first = inspect.getsourcelines(getattr(item, "function", None))  # type: ignore[arg-type]
        nodes = list(ast.walk(ast.parse(textwrap.dedent("".join(lines)))))
    except (OSError, TypeError, SyntaxError):
        return []
    moved = [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in ("to", "cuda")]
    bare = [
        n.lineno for n in nodes if isinstance(n, ast.Call) and is_bare_factory(n) and n not in moved
    ]
    return [Place(item.location[0], first + n - 1, lines[n - 1].strip()) for n in sorted(set(bare))]


def _allocations(device: torch.device) -> int:
    return int(torch.cuda.memory_stats(device).get("allocation.all.allocated", 0))


def _tell_of_default_cpu(item: pytest.Item, failure: str | None) -> None:
    """For a test on a GPU that failed with this text, or passed without using the GPU."""
    device: Any = getattr(item, "funcargs", {}).get("devcheck_device")
    if device is None or device.type != "cuda":
        return
    places = _default_cpu_lines(item)
    if failure is not None:
        if not ("cpu" in failure and re.search("device|should be the same", failure)):
            return
        # Where origins are known, only the lines that the explanation names.
        named = [place for place in places if place.source in failure.partition("made at")[2]]
        places = named if "made at" in failure else places
    for place in places:
        message = "this test takes devcheck_device, but makes a tensor on the default CPU"
        hint = "pass device=devcheck_device"
        state.tell(item, Finding("default-cpu", "warning", message, location=place, hint=hint))


@contextlib.contextmanager
def watching(item: pytest.Item) -> Iterator[None]:
    __tracebackhide__ = True
    device: Any = getattr(item, "funcargs", {}).get("devcheck_device")
    is_gpu = device is not None and device.type == "cuda"
    before = _allocations(device) if is_gpu else None
    forbids = item.get_closest_marker("devcheck_no_sync")
    try:
        with torch_devcheck.forbid_sync() if forbids else contextlib.nullcontext():
            yield
    except Exception as error:
        _tell_of_default_cpu(item, str(error))
        raise
    if is_gpu and before == _allocations(device):
        _tell_of_default_cpu(item, None)
