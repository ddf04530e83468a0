"""Checkpoints that were there before the run are not truncated, replaced, moved or removed.

Programs open a file before they save into it, save beside it and rename, or delete old ones first.
"""

import builtins
import functools
import io
import os
import shutil
from collections.abc import Callable
from typing import Any

from ..errors import reporter
from ..patching import assign, wrap
from .record import note_kept, real_path, record


def _guard(module: Any, name: str, guard: Callable[..., Any]) -> None:
    """Like the built-in that it replaces, it must not become a method in a class."""
    original = getattr(module, name)
    setattr(module, name, functools.update_wrapper(functools.partial(guard, original), original))


def _open(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if "w" in mode and record.is_protected(file):
        note_kept(file)
        file = os.memfd_create("discarded")  # not /dev/null, which refuses fsync()
    elif "w" in mode or "x" in mode:
        record.will_write(file)
    return original(file, mode, *args, **kwargs)


def _move(original: Any, src: Any, dst: Any, **folders: Any) -> None:
    __tracebackhide__ = True
    if any(each is not None for each in folders.values()) or not (
        real_path(src) and real_path(dst)
    ):
        original(src, dst, **folders)
    elif record.is_protected(dst):
        note_kept(dst)
        record.discard(src)
    elif record.was_skipped(src) or record.is_empty_save(src, dst):
        record.skip(dst)
        record.discard(src)
    elif record.holds_protected(src):
        note_kept(src)
    else:
        original(src, dst)
        record.has_written(dst)


def _delete(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if kwargs.get("dir_fd") is not None:  # within rmtree, which has been judged as a whole
        original(path, *args, **kwargs)
    elif record.holds_protected(path):
        note_kept(path)
    elif os.path.lexists(path) or not record.was_skipped(path):
        original(path, *args, **kwargs)


def install() -> None:
    _guard(builtins, "open", _open)
    assign(io, open=builtins.open)
    for name in ("rename", "replace"):
        _guard(os, name, _move)
    for name in ("remove", "unlink"):
        _guard(os, name, _delete)
    wrap(shutil, "rmtree")(_delete)
    reporter.current().collectors.append(record.remove_remains)
