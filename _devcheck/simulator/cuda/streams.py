"""``torch.cuda.Stream`` and ``Event``, on the device-generic classes that the simulator serves."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, Self

import torch

from .. import native
from ..errors.replacements import unavailable
from ..errors.unsupported_calls import refuse
from ..patching import Patch, substitute_class
from . import contexts

_priorities: dict[int, int] = {}  # by stream id; only those that are not 0


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **fields: int) -> Self:
        torch.cuda._lazy_init()
        if "stream_id" in fields:
            return super().__new__(cls, **fields)  # type: ignore[call-arg]
        index = torch.cuda._utils._get_device_index(device, optional=True)
        if "stream_ptr" in fields:
            fields = {"stream_id": fields["stream_ptr"], "device_index": index, "device_type": 1}
            return super().__new__(cls, **fields)  # type: ignore[call-arg]
        stream = super().__new__(cls, torch.device("cuda", index), priority=priority)  # type: ignore[call-arg]
        contexts.note(index, "a new stream")
        if priority < 0:
            _priorities[stream.stream_id] = max(priority, cls.priority_range()[1])
        return stream

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def priority(self) -> int:
        return _priorities.get(self.stream_id, 0)

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Self:
        return super().__new__(cls, device, stream_ptr=stream_ptr)


class Event(torch.Event):
    _is_timed: bool
    _is_external: bool
    _device: Any = None

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Self:
        event = super().__new__(cls, "cuda", enable_timing=enable_timing)
        event._is_timed, event._is_external = enable_timing, external
        return event

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = torch.cuda.current_stream() if stream is None else stream
        if self._device not in (None, stream.device):
            words = (
                f"Event device {self._device.index} does not match recording stream's device "
                f"{stream.device_index}."
            )
            refuse("Event::record", words, "an event stays with its first GPU; make one for each")
        if not self._goes_into_graph(self.record, stream):
            super().record(stream)
            self._device = stream.device
            contexts.note(stream.device_index, "recording an event")

    def _goes_into_graph(self, call: Callable[[], None], stream: torch.Stream) -> bool:
        """An external event is recorded, or waited for, by each replay."""
        if not (self._is_external and native.capture_number(stream)):
            return False
        with stream, native.AccessScope("Event", stream.device) as scope:
            scope.rerun_with(call, opens_scope=True)
        return True

    @property
    def device(self) -> torch.device | None:  # type: ignore[override]
        return self._device

    def elapsed_time(self, end_event: Any) -> float:  # torch.Event's refuses subclasses
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._device is None or end_event._device is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if self._device != end_event._device:
            refuse(
                "Event::elapsed_time",
                "CUDA error: invalid resource handle",
                "record both events on one GPU",
                f"one event is of {self._device} and the other of {end_event._device}",
                exception=torch.AcceleratorError,
            )
        return native.elapsed_time(self.event_id, end_event.event_id)

    def wait(self, stream: torch.Stream | None = None) -> None:
        stream = torch.cuda.current_stream() if stream is None else stream
        if not self._goes_into_graph(self.wait, stream):
            super().wait(stream)

    @property
    def cuda_event(self) -> int:
        return self.event_id

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_event)

    ipc_handle = from_ipc_handle = unavailable("sharing an Event between processes")  # type: ignore[assignment]

    def __repr__(self) -> str:
        return (
            f"<torch.cuda.Event {f'{self.cuda_event:#x}' if self.cuda_event else 'uninitialized'}>"
        )


def install() -> None:
    for ours in (Stream, ExternalStream, Event):
        Patch(f"torch.cuda:{ours.__name__}", "streams and events").edit(
            functools.partial(substitute_class, ours=ours)
        )
