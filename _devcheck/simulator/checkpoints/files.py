"""Checkpoints that were there before the run are not truncated, replaced, moved or removed.

Programs open a file before they save into it, save beside it and rename, or delete old ones first.
"""

import builtins
import contextlib
import functools
import io
import os
import shutil
import stat
from collections.abc import Callable
from typing import Any

from .. import native
from ..errors import reporter
from ..patching import assign, wrap

_SUFFIXES = (
    ".pt",
    ".pth",
    ".ckpt",
    ".bin",
    ".safetensors",
    ".distcp",
    ".metadata",
    ".index.json",
    ".tar",
    ".pkl",
    ".npy",
    ".npz",
)
_open, _remove = builtins.open, os.remove
_state = {"is_cut_short": False, "has_skipped": False}
_ours: set[str] = set()  # which this process has created
_unwritten: set[str] = set()


def refuse_all() -> None:
    _state["is_cut_short"] = True


def is_refusing_all() -> bool:
    return _state["is_cut_short"]


def real_path(file: Any) -> str | None:
    is_named = isinstance(file, str | bytes | os.PathLike)
    return os.path.realpath(os.fsdecode(file)) if is_named else None


def _size(path: str) -> int | None:
    """None unless it is a regular file."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_size if stat.S_ISREG(status.st_mode) else None
    return None


def _is_from_torch_save(path: str) -> bool:
    with contextlib.suppress(OSError), _open(path, "rb") as file:
        start = file.read(512)
        return start.startswith(b"PK") and b"data.pkl" in start
    return False


def is_protected(file: Any) -> bool:
    if not (native.has_made_up() or is_refusing_all()) or (path := real_path(file)) is None:
        return False
    if path in _ours or not _size(path):
        return False
    return (
        os.fsdecode(file).endswith(_SUFFIXES)
        or path.endswith(_SUFFIXES)
        or _is_from_torch_save(path)
    )


def will_write(file: Any) -> None:
    if (path := real_path(file)) and not _size(path):
        _ours.add(path)
        _unwritten.discard(path)


def note(message: str) -> None:
    active = reporter.current()
    active.ledger.add(active.here("not-saved", message))


def note_kept(file: Any) -> None:
    note(f"the checkpoint {os.fsdecode(file)} was left as it is")


def skip(file: Any) -> None:
    """Nothing was saved into this file, whether it is a name or is open."""
    _state["has_skipped"] = True
    if path := real_path(file) or real_path(getattr(file, "name", None)):
        _unwritten.add(path)


def was_skipped(file: Any) -> bool:
    """Whether it is missing or empty for that reason."""
    if isinstance(file, io.BytesIO):
        return _state["has_skipped"] and not file.getvalue()
    path = real_path(file) or real_path(getattr(file, "name", None))
    return path is not None and path in _unwritten and not _size(path)


def _holds_protected(folder: Any) -> bool:
    if not (native.has_made_up() or is_refusing_all()) or real_path(folder) is None:
        return False
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return any(map(is_protected, paths))


def _remove_empty() -> None:
    """Those that were opened for a save that then wrote nothing."""
    for path in list(_ours) if _state["has_skipped"] else ():
        if _size(path) == 0 and (path in _unwritten or path.endswith(_SUFFIXES)):
            with contextlib.suppress(OSError):
                _remove(path)


def _guard(module: Any, name: str, guard: Callable[..., Any]) -> None:
    """Like the built-in that it replaces, it must not become a method in a class."""
    original = getattr(module, name)
    guarded = functools.update_wrapper(functools.partial(guard, original), original)
    setattr(module, name, staticmethod(guarded))


def _open_file(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if "w" in mode and is_protected(file):
        note_kept(file)
        file = os.memfd_create("discarded")  # not /dev/null, which refuses fsync()
    elif "w" in mode or "x" in mode:
        will_write(file)
    return original(file, mode, *args, **kwargs)


def _move(original: Any, src: Any, dst: Any, **folders: Any) -> None:
    __tracebackhide__ = True
    source, target = real_path(src), real_path(dst)
    if any(each is not None for each in folders.values()) or source is None or target is None:
        return original(src, dst, **folders)
    is_empty_save = _state["has_skipped"] and _size(source) == 0 and target.endswith(_SUFFIXES)
    if was_skipped(src) or is_empty_save or is_protected(dst):
        if is_protected(dst):
            note_kept(dst)
        skip(dst)
        if source in _ours or _size(source) == 0:
            with contextlib.suppress(FileNotFoundError):
                _remove(src)
    elif is_protected(src) or _holds_protected(src):
        note_kept(src)
    else:
        original(src, dst)
        _ours.add(target)


def _delete(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    is_relative = kwargs.get("dir_fd") is not None
    if (
        not is_relative
        and not os.path.islink(path)
        and (is_protected(path) or _holds_protected(path))
    ):
        note_kept(path)
    elif is_relative or not was_skipped(path) or os.path.lexists(path):
        original(path, *args, **kwargs)


def install() -> None:
    _guard(builtins, "open", _open_file)
    assign(io, open=builtins.open)
    for name in ("rename", "replace"):
        _guard(os, name, _move)
    for name in ("remove", "unlink"):
        _guard(os, name, _delete)
    wrap(shutil, "rmtree")(_delete)
    reporter.current().collectors.append(_remove_empty)
