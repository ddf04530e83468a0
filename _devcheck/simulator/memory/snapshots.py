"""``torch.cuda.memory._snapshot()`` and its history, in the form that PyTorch's viewer reads."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import native
from .allocator import settings_text

Call = tuple[tuple[str, int], str]
# In the order of Chunk::State; None is unmapped.
_STATES = ("inactive", "active_allocated", "active_pending_free", None)
_history: dict[str, Any] = {"is_on": False, "context": None, "skipped": ()}
_FREES = ("free_requested", "free_completed", "segment_free", "segment_unmap")


def _frames(calls: Sequence[Call]) -> list[dict[str, Any]]:
    frames = ({"name": name, "filename": file, "line": line} for (file, line), name in calls)
    return [each for each in frames if each["filename"] != "<shim>"]  # Python 3.12's own


def _segments(device: int) -> Iterator[dict[str, Any]]:
    """An expandable segment shows as its mapped runs."""
    chunks = native.memory_segments(device)
    runs = itertools.groupby(chunks, key=lambda chunk: (chunk[0], _STATES[chunk[4]] is not None))
    for ((_, stream, pool, is_small, is_expandable), is_mapped), run in runs:
        blocks: list[dict[str, Any]] = [
            {
                "address": address,
                "size": size,
                "requested_size": requested,
                "state": _STATES[state],
                "frames": _frames(calls),
            }
            for _, address, size, requested, state, calls in run
        ]
        active = [block for block in blocks if block["state"] != "inactive"]
        if is_mapped:
            yield {
                "device": device,
                "address": blocks[0]["address"],
                "total_size": sum(block["size"] for block in blocks),
                "allocated_size": sum(b["size"] for b in active if b["state"] == _STATES[1]),
                "active_size": sum(block["size"] for block in active),
                "requested_size": sum(block["requested_size"] for block in active),
                "stream": stream,
                "segment_type": "small" if is_small else "large",
                "segment_pool_id": pool,
                "is_expandable": is_expandable,
                "frames": [],
                "blocks": blocks,
            }


def _trace(device: int) -> Iterator[dict[str, Any]]:
    context = _history["context"]
    allocations: dict[int, list[Call]] = {}
    for action, address, size, stream, pool, time, calls in native.memory_trace(device):
        if context == "alloc" and action in _FREES:  # it then shows where the memory was taken
            calls = allocations.get(address, [])
        elif action == "alloc":
            allocations[address] = calls
        if action not in _history["skipped"]:
            yield {
                "action": action,
                "device_free" if action == "oom" else "addr": address,
                "size": size,
                "stream": stream,
                "time_us": time,
                "compile_context": "N/A",
                "user_metadata": "",
                "pool_id": pool,
                "frames": [] if context == "state" else _frames(calls),
            }


def _snapshot(choice: Sequence[int] | None = None) -> dict[str, Any]:
    """`choice` is a pool's handle, and then perhaps whether traces are wanted."""
    first, second, with_traces, *_ = *(choice or (0, 0)), True
    devices = range(len(native.visible_devices()) if torch.cuda.is_initialized() else 0)
    segments = itertools.chain.from_iterable(map(_segments, devices))
    return {
        "segments": [
            each
            for each in segments
            if not (first or second) or each["segment_pool_id"] == (first, second)
        ],
        "device_traces": [list(_trace(device)) for device in devices if with_traces],
        "allocator_settings": {
            "PYTORCH_CUDA_ALLOC_CONF": settings_text(),
            "expandable_segments": native.has_expandable_segments(),
        },
        "external_annotations": [],
    }


def _record(
    enabled: str | None, context: str | None, stacks: str, most: int, clears: bool, *more: Any
) -> None:
    if enabled not in (None, "state", "all"):
        raise RuntimeError("expected state to be 'state', 'all', or None")
    torch.cuda._lazy_init()
    skipped = next((each for each in more if isinstance(each, list)), ())
    _history.update(is_on=enabled is not None, context=context, skipped=skipped)
    native.record_history(bool(enabled and context), most if enabled == "all" else 0, clears)


def _record_legacy(
    is_on: bool, has_context: bool, most: int, traces_context: bool, has_cpp: bool, *more: Any
) -> None:
    context = "alloc" if traces_context else "state" if has_context else None
    _record("all" if is_on else None, context, "python", most, *more)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_cuda_memorySnapshot": _snapshot,
    "_cuda_record_memory_history": _record,
    "_cuda_record_memory_history_legacy": _record_legacy,
    "_cuda_isHistoryEnabled": lambda: _history["is_on"],
    "_cuda_memoryMetadataSupported": lambda: False,
}
