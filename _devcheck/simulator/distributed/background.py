"""Lanes of jobs. Each lane runs its jobs in order, on a thread that ends when there are none."""

import atexit
import collections
import os
import threading
import time
from collections.abc import Callable, Hashable

_SECONDS_TO_DRAIN = 30
_THREAD_NAME = "devcheck-collective"

_lock = threading.Lock()
_lanes: dict[Hashable, collections.deque[Callable[[], object]]] = {}
os.register_at_fork(after_in_child=_lanes.clear)


def _serve(lane: Hashable) -> None:
    while True:
        with _lock:
            if not _lanes[lane]:
                del _lanes[lane]
                return
            job = _lanes[lane].popleft()
        job()


def run(lane: Hashable, job: Callable[[], object]) -> None:
    """`job` must not raise."""
    with _lock:
        if lane not in _lanes:
            threading.Thread(target=_serve, args=(lane,), name=_THREAD_NAME, daemon=True).start()
        _lanes.setdefault(lane, collections.deque()).append(job)


@atexit.register
def drain() -> None:
    """Let the jobs finish, since other ranks may still need what they send."""
    deadline = time.monotonic() + _SECONDS_TO_DRAIN
    while _lanes and time.monotonic() < deadline:
        for thread in threading.enumerate():
            if thread.name == _THREAD_NAME:
                thread.join(max(0, deadline - time.monotonic()))
