"""Following the lines that one frame runs, for a short while."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

# Gets the frame before each line, and None when it returns. It is called until it returns False.
Watcher = Callable[[FrameType | None], bool]
_thread = threading.local()


def _ignore_new_frames(frame: FrameType, event: str, argument: Any) -> None:
    return None


def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
    watchers: dict[int, list[Watcher]] = _thread.watchers
    if event in ("line", "return"):
        seen = frame if event == "line" else None
        staying = [each for each in watchers.pop(id(frame), []) if each(seen) and seen]
        if staying:
            watchers[id(frame)] = staying
        elif not watchers:
            sys.settrace(None)
    return _on_event


def watch(frame: FrameType, watcher: Watcher) -> bool:
    """The frame is this thread's. False beside a debugger or coverage.py, which need the hook."""
    if sys.gettrace() not in (None, _ignore_new_frames):
        return False
    vars(_thread).setdefault("watchers", {}).setdefault(id(frame), []).append(watcher)
    frame.f_trace = _on_event
    sys.settrace(_ignore_new_frames)
    return True
