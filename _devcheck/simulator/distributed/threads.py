"""Whether every thread that might still make one of the program's calls is held."""

import sys
import threading
import traceback
from collections.abc import Collection, Mapping
from types import FrameType
from typing import Any

from .. import origins


def _waits_for_another_thread(frame: FrameType) -> bool:
    is_threadings = frame.f_code.co_filename == threading.__file__
    names = ("wait", "join", "_wait_for_tstate_lock", "_shutdown")
    return (
        is_threadings
        and frame.f_code.co_name in names
        and frame.f_locals.get("timeout") in (None, -1)
    )


def holds_if_all_are_held(holds: Mapping[int, Any], callers: Collection[int]) -> list[Any]:
    """`holds` is by thread. A library's own thread counts only if it is one of the `callers`."""
    found = []
    for thread, frame in sys._current_frames().items() if holds else ():
        if thread in holds:
            found.append(holds[thread])
        elif not _waits_for_another_thread(frame) and (
            thread in callers
            or thread == threading.main_thread().ident
            or origins.user_site(traceback.walk_stack(frame))
        ):
            return []
    return found
