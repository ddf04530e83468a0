"""The `devcheck_device` fixture and the markers. They work with and without the simulator."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest
import torch

from _devcheck.support.simulation_state import is_simulating

from .default_cpu import tell_of_default_cpu


def parametrize(metafunc: pytest.Metafunc) -> None:
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0] if marker.args else marker.kwargs.get("argnames", ())
        names = map(str.strip, names.split(",")) if isinstance(names, str) else names
        if "devcheck_device" in names:  # the test chooses for itself
            return
    gpus: list[Any] = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    absent = pytest.param("cuda", marks=pytest.mark.skip(reason="no GPU; --devcheck simulates one"))
    metafunc.parametrize("devcheck_device", ["cpu", *(gpus or [absent])], indirect=True)


def skip_if_lacking(item: pytest.Item) -> None:
    count = torch.cuda.device_count()
    if item.get_closest_marker("devcheck_real_cuda") and (is_simulating() or not count):
        pytest.skip("needs a real GPU")
    if marker := item.get_closest_marker("devcheck_devices"):
        given = [*marker.args, *marker.kwargs.values()]
        if len(given) != 1 or type(given[0]) is not int:
            pytest.fail(
                "devcheck_devices takes one number, as in devcheck_devices(2)", pytrace=False
            )
        if count < given[0]:
            pytest.skip(f"needs {given[0]} CUDA devices, and there are {count}")


def _allocations(device: torch.device) -> int:
    return int(torch.cuda.memory_stats(device).get("allocation.all.allocated", 0))


def _forbid_sync() -> contextlib.AbstractContextManager[object]:
    import torch_devcheck  # only now, since importing it may build the ops

    return torch_devcheck.forbid_sync()


@contextlib.contextmanager
def watching(item: pytest.Item) -> Iterator[None]:
    __tracebackhide__ = True
    device: Any = getattr(item, "funcargs", {}).get("devcheck_device")
    is_gpu = device is not None and device.type == "cuda"
    before = _allocations(device) if is_gpu else None
    forbids = item.get_closest_marker("devcheck_no_sync")
    try:
        with _forbid_sync() if forbids else contextlib.nullcontext():
            yield
    except Exception as error:
        if is_gpu:
            tell_of_default_cpu(item, str(error))
        raise
    if is_gpu and before == _allocations(device):
        tell_of_default_cpu(item, None)
