"""The predicted timeline in the format of PyTorch's profiler, which Perfetto opens."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from .record import Report
from .time import Span

# By this a later run knows the file for one that it may replace.
START = '{"generator": "devcheck", '
_CATEGORIES = ("kernel", "kernel", "gpu_memcpy", "gpu_memcpy", "kernel")  # by engine
_IDS_OF_A_PROCESS = 100  # its host's, and its devices'


def _named(what: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _slice(
    category: str, name: str, pid: int, tid: int, start: float, seconds: float, **args: Any
) -> dict[str, Any]:
    # Perfetto drops a slice that rounding has made overlap the next, so each is 3 ns short.
    times = {"ts": round(start * 1e6, 3), "dur": round(max(seconds * 1e6 - 0.003, 0), 3)}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def _events(number: int, rank: int | None, spans: Sequence[Span]) -> Iterator[dict[str, Any]]:
    host, suffix = _IDS_OF_A_PROCESS * (number + 1), "" if rank is None else f" of rank {rank}"
    yield _named("process", host, 0, f"host{suffix}")
    yield _named("thread", host, 0, "launches and waits")
    for device, stream in sorted({(it.device, it.stream) for it in spans}):
        yield _named("process", host + 1 + device, 0, f"predicted cuda:{device}{suffix}")
        yield _named("thread", host + 1 + device, stream + 1, f"stream {stream}")
    for correlation, it in enumerate(spans, number << 24):
        if it.engine >= len(_CATEGORIES):
            yield _slice(
                "cuda_runtime",
                "cudaStreamSynchronize",
                host,
                0,
                it.start,
                it.end - it.start,
                line=it.line,
            )
            continue
        facts: dict[str, Any] = {"line": it.line, "correlation": correlation}
        if it.host_seconds:
            yield _slice("cpu_op", it.name, host, 0, it.launched, it.host_seconds, **facts)
        place = host + 1 + it.device, it.stream + 1
        yield _slice(
            _CATEGORIES[it.engine],
            it.name,
            *place,
            it.start,
            it.end - it.start,
            device=it.device,
            stream=it.stream,
            **facts,
        )


def dumps(report: Report) -> str:
    events = (
        it for number, process in enumerate(report.traces) for it in _events(number, *process)
    )
    lines = ",\n".join(map(json.dumps, events))
    return f'{START}"schemaVersion": 1, "displayTimeUnit": "ms", "traceEvents": [\n{lines}\n]}}\n'
