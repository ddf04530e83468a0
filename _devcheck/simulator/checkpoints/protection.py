"""Which files are real checkpoints, and which are missing because nothing was saved."""

import builtins
import contextlib
import os
import re
import shutil
import time
from typing import Any

from .. import native
from ..errors import reporter
from . import formats

_NUMBERED_FOLDER = re.compile(r"checkpoint[-_][0-9]+")  # which transformers resumes from
_open, _remove, _remove_tree = builtins.open, os.remove, shutil.rmtree  # before they are guarded


def real_path(file: Any) -> str | None:
    is_named = isinstance(file, str | bytes | os.PathLike)
    return os.path.realpath(os.fsdecode(file)) if is_named else None


def _path_of(file: Any) -> str | None:
    """Of a name, or of an open file."""
    return real_path(file) or real_path(getattr(file, "name", None))


def _files_in(folder: Any) -> list[str]:
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


def note(message: str) -> None:
    active = reporter.current()
    active.ledger.add(active.here("not-saved", message))


def note_kept(file: Any) -> None:
    note(f"the checkpoint {os.fsdecode(file)} was left as it is")


class Protection:
    def __init__(self) -> None:
        self.is_cut_short = False
        self._began = time.time()
        self._has_skipped = False
        self._ours: set[str] = set()  # which this process has created
        self._unwritten: set[str] = set()
        self._spoilt: set[str] = set()

    @property
    def _is_on_guard(self) -> bool:
        return self.is_cut_short or native.has_made_up()

    def is_protected(self, file: Any) -> bool:
        path = real_path(file) if self._is_on_guard else None
        if path is None or path in self._ours or not formats.size_of(path):
            return False
        if path.endswith(".json"):  # a checkpoint's index, configuration or trainer's state
            siblings = os.scandir(os.path.dirname(path))
            return any(
                self.is_protected(it) for it in list(siblings) if it.name.endswith(formats.SUFFIXES)
            )
        names = os.fsdecode(file), path
        return any(name.endswith(formats.SUFFIXES) for name in names) or formats.is_from_torch_save(
            path
        )

    def holds_protected(self, place: Any) -> bool:
        """Whether it is such a file, or a folder with one."""
        if not self._is_on_guard or real_path(place) is None:
            return False
        return any(map(self.is_protected, [place, *_files_in(place)]))

    def will_write(self, file: Any) -> None:
        if (path := real_path(file)) and (path in self._ours or not formats.size_of(path)):
            self.has_written(path)

    def has_written(self, file: Any) -> None:
        if path := real_path(file):
            self._ours.add(path)
            self._unwritten.discard(path)
            self._spoilt.discard(path)

    def skip(self, file: Any) -> None:
        """`file` is a name, or is open."""
        self._has_skipped = True
        if path := _path_of(file):
            self._unwritten.add(path)
            reporter.current().ledger.record("unwritten", path=path)
            if real_path(file) is None and not formats.size_of(path):
                self._spoilt.add(path)  # by a header, if it is compressed

    def was_skipped(self, file: Any) -> bool:
        """Whether it is missing or empty for that reason."""
        path = _path_of(file)
        return path in self._spoilt or (path in self._unwritten and not formats.size_of(path or ""))

    def explains_absence(self, file: Any) -> bool:
        """Whether a save of any process, into that folder, has written nothing."""
        if (path := _path_of(file)) is None or (
            formats.size_of(path) and not formats.holds_no_values(path)
        ):
            return self.was_skipped(file)
        events = reporter.current().ledger.events_so_far("unwritten")
        folders = {os.path.dirname(it["path"]) for it in events}
        return os.path.dirname(path) in folders or (
            self._has_skipped and formats.holds_no_values(path)
        )

    def pretend_saved(self, file: Any) -> None:
        """For a program that goes on to copy or measure it: an empty file, until the run ends."""
        if real_path(file) and self.was_skipped(file) and not os.path.lexists(file):
            with contextlib.suppress(OSError), _open(file, "xb"):
                self._ours.add(os.path.realpath(os.fsdecode(file)))

    def is_empty_save(self, source: Any, target: Any) -> bool:
        """As when a program saves into a buffer, and writes that to a file which it renames."""
        is_checkpoint = os.fsdecode(target).endswith(formats.SUFFIXES)
        return self._has_skipped and is_checkpoint and formats.holds_no_values(source)

    def discard(self, file: Any) -> None:
        if real_path(file) in self._ours or formats.holds_no_values(file):
            with contextlib.suppress(OSError):
                _remove(file)

    def remove_remains(self) -> None:
        """A later run would try to resume from an empty file, or from a folder without weights."""
        for path in list(self._ours):
            if self.was_skipped(path) or self.is_empty_save(path, path):
                self.discard(path)
        for folder in set(map(os.path.dirname, self._unwritten)):
            with contextlib.suppress(OSError):  # another rank may be at it too
                if _NUMBERED_FOLDER.fullmatch(os.path.basename(folder)) and all(
                    os.lstat(path).st_mtime > self._began for path in _files_in(folder)
                ):
                    _remove_tree(folder)
                    note(f"{os.path.relpath(folder)} was removed, since it got no weights")


protection = Protection()
