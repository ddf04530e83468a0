"""Lanes of jobs. Each lane runs its jobs in order, on a thread that it has while there are any.

Threads are reused, because PyTorch's gloo backend keeps memory for each one that has called it.
"""

import collections
import queue
import threading
import time
from collections.abc import Callable, Hashable

from .. import process_life

_SECONDS_OF_STANDSTILL = 30
_THREAD_NAME = "devcheck-collective"

_lock = threading.Lock()
_last_progress = 0.0
_lanes: dict[Hashable, collections.deque[Callable[[], object]]] = {}
_Mailbox = queue.SimpleQueue[Hashable | None]  # a thread's next lane, or None to end it
_idle: list[_Mailbox] = []
process_life.after_fork.extend([_lanes.clear, _idle.clear])


def _work(mailbox: _Mailbox) -> None:
    while (lane := mailbox.get()) is not None:
        _serve(lane, mailbox)
        del lane  # so that an idle thread keeps no group alive


def _serve(lane: Hashable, mailbox: _Mailbox) -> None:
    global _last_progress
    while True:
        with _lock:
            _last_progress = time.monotonic()
            if not _lanes[lane]:
                del _lanes[lane]
                _idle.append(mailbox)
                return
            job = _lanes[lane].popleft()
        job()


def run(lane: Hashable, job: Callable[[], object]) -> bool:
    """`job` must not raise. False if it is left to the caller: at exit, 3.12 starts no threads."""
    with _lock:
        if lane not in _lanes:
            if not _idle:
                mailbox = _Mailbox()
                thread = threading.Thread(None, _work, _THREAD_NAME, (mailbox,), daemon=True)
                try:
                    thread.start()
                except RuntimeError:
                    return False
                _idle.append(mailbox)
            _idle.pop().put(lane)
        _lanes.setdefault(lane, collections.deque()).append(job)
    return True


def drain(is_awaited: Callable[[], bool], patience: float = _SECONDS_OF_STANDSTILL) -> None:
    """Let the jobs finish while they make progress, or other ranks may yet need what they send."""
    started = time.monotonic()
    while time.monotonic() - max(started, _last_progress) < patience or is_awaited():
        with _lock:
            while _idle:
                _idle.pop().put(None)
        # Joined, because a thread that frees a tensor while Python finalises aborts the process.
        threads = [each for each in threading.enumerate() if each.name == _THREAD_NAME]
        if not threads:
            return
        threads[0].join(0.01)
