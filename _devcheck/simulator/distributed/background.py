"""Lanes of jobs. Each lane runs its jobs in order, on a thread that ends when there are none."""

import collections
import os
import threading
import time
from collections.abc import Callable, Hashable

_SECONDS_OF_STANDSTILL = 30
_THREAD_NAME = "devcheck-collective"

_lock = threading.Lock()
_last_progress = 0.0
_lanes: dict[Hashable, collections.deque[Callable[[], object]]] = {}
os.register_at_fork(after_in_child=_lanes.clear)


def _serve(lane: Hashable) -> None:
    global _last_progress
    while True:
        with _lock:
            _last_progress = time.monotonic()
            if not _lanes[lane]:
                del _lanes[lane]
                return
            job = _lanes[lane].popleft()
        job()


def run(lane: Hashable, job: Callable[[], object]) -> bool:
    """`job` must not raise. False if it is left to the caller: at exit, 3.12 starts no threads."""
    with _lock:
        if lane not in _lanes:
            try:
                threading.Thread(
                    target=_serve, args=(lane,), name=_THREAD_NAME, daemon=True
                ).start()
            except RuntimeError:
                return False
        _lanes.setdefault(lane, collections.deque()).append(job)
    return True


def drain(is_awaited: Callable[[], bool], patience: float = _SECONDS_OF_STANDSTILL) -> None:
    """Let the jobs finish while they make progress, or other ranks may yet need what they send."""
    started = time.monotonic()
    while time.monotonic() - max(started, _last_progress) < patience or is_awaited():
        # Joined, because a thread that frees a tensor while Python finalises aborts the process.
        threads = [each for each in threading.enumerate() if each.name == _THREAD_NAME]
        if not threads:
            return
        threads[0].join(1)
