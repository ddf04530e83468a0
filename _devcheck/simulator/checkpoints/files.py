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

import torch

from _devcheck.support.anonymous_file import anonymous_file
from _devcheck.support.import_hook import when_imported

from ..errors import reporter
from ..patching import assign, wrap
from .protection import note_kept, protection, real_path


def _guard(module: Any, name: str, guard: Callable[..., Any]) -> None:
    """Like the built-in that it replaces, it must not become a method in a class."""
    original = getattr(module, name)
    guarded = functools.update_wrapper(functools.partial(guard, original), original)
    setattr(module, name, guarded)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able.update([guarded] * (original in able))


def _open(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if "w" in mode and protection.is_protected(file):
        note_kept(file)
        file = anonymous_file("discarded")  # not /dev/null, which refuses fsync()
    elif "w" in mode or "x" in mode:
        protection.will_write(file)
    else:
        protection.pretend_saved(file)
    return original(file, mode, *args, **kwargs)


def _open_descriptor(original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
    __tracebackhide__ = True
    if flags & os.O_TRUNC and kwargs.get("dir_fd") is None:
        if protection.is_protected(path):
            note_kept(path)
            return anonymous_file("discarded")
        protection.will_write(path)
    return original(path, flags, *args, **kwargs)


def _guard_archives() -> None:
    """PyTorch's zip writer opens its file in C++."""

    @wrap(torch._C.PyTorchFileWriter, "__init__")
    def begin(original: Any, writer: Any, file: Any, *args: Any) -> None:
        __tracebackhide__ = True
        if protection.is_protected(file):
            note_kept(file)
            file = os.devnull
        protection.will_write(file)
        original(writer, file, *args)


def _move(original: Any, src: Any, dst: Any, **folders: Any) -> None:
    __tracebackhide__ = True
    if any(each is not None for each in folders.values()) or not (
        real_path(src) and real_path(dst)
    ):
        original(src, dst, **folders)
    elif protection.is_protected(dst):
        note_kept(dst)
        protection.discard(src)
    elif protection.was_skipped(src) or protection.is_empty_save(src, dst):
        protection.skip(dst)
        protection.discard(src)
    elif protection.holds_protected(src):
        note_kept(src)
    else:
        original(src, dst)
        protection.has_written(dst)


def _delete(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if kwargs.get("dir_fd") is not None:  # within rmtree, which has been judged as a whole
        original(path, *args, **kwargs)
    elif protection.holds_protected(path):
        note_kept(path)
    elif os.path.lexists(path) or not protection.was_skipped(path):
        original(path, *args, **kwargs)


def _look(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    protection.pretend_saved(path)
    return original(path, *args, **kwargs)


def _link(original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    """Such as `last.ckpt`, which the program has just tried to remove."""
    __tracebackhide__ = True
    target = real_path(dst) and os.path.join(os.path.dirname(os.fsdecode(dst)), os.fsdecode(src))
    if protection.holds_protected(dst):
        note_kept(dst)
    elif protection.was_skipped(src) or protection.was_skipped(target):
        protection.skip(dst)
    else:
        original(src, dst, *args, **kwargs)


def install() -> None:
    _guard(builtins, "open", _open)
    assign(io, open=builtins.open)
    # These two keep the `open` that they saw when they were imported.
    when_imported("bz2", lambda module: assign(module, _builtin_open=builtins.open))
    when_imported("tarfile", lambda module: assign(module, bltn_open=builtins.open))
    guards: dict[str, Callable[..., Any]] = {
        "rename": _move,
        "replace": _move,
        "remove": _delete,
        "unlink": _delete,
        "symlink": _link,
        "link": _link,
        "chmod": _look,
    }
    for name, guard in guards.items():
        _guard(os, name, guard)
    _guard(os, "open", _open_descriptor)
    _guard_archives()
    _guard(os.path, "getsize", _look)
    wrap(shutil, "rmtree")(_delete)
    reporter.current().collectors.append(protection.remove_remains)
