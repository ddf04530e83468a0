"""Whether every thread that might still make one of the program's calls is held."""

import sys
import threading
import traceback
from collections.abc import Collection, Mapping
from types import FrameType
from typing import Any

from .. import native, origins


def _waits_for_another_thread(frame: FrameType) -> bool:
    is_threadings = frame.f_code.co_filename == threading.__file__
    names = ("wait", "join", "_wait_for_tstate_lock", "_shutdown")
    return (
        is_threadings
        and frame.f_code.co_name in names
        and frame.f_locals.get("timeout") in (None, -1)
    )


def holds_if_all_are_held(
    holds: Mapping[int, Any], callers: Collection[int]
) -> tuple[list[Any], list[Any]]:
    """`holds` is by thread. A library's own thread counts only if it is one of the `callers`.

    The second answer also leaves out the program's threads that have never used CUDA.
    """
    found, has_bystander = [], False
    at_work = {*callers, threading.main_thread().ident}
    for thread, frame in sys._current_frames().items() if holds else ():
        if thread in holds:
            found.append(holds[thread])
        elif _waits_for_another_thread(frame):
            continue
        elif thread in at_work:
            return [], []
        elif origins.user_site(traceback.walk_stack(frame)):
            if thread in native.threads_that_used_cuda():
                return [], []
            has_bystander = True
    return [] if has_bystander else found, found
