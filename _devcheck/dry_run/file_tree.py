"""The files as the program sees them: the real ones, under its changes in the scratch folder."""

import ctypes
import errno
import os
from typing import NamedTuple

from . import libc
from .plan import Plan, is_within

_MOST_LINKS = 40  # as Linux follows
_MOST_FOLDERS = 10_000
_NOWHERE = ctypes.create_string_buffer(1)


class Node:
    """A name that the scratch folder has taken over. It is deleted if it is missing there."""

    __slots__ = ("children", "lower")

    def __init__(self, lower: str | None = None) -> None:
        # The real file that a placeholder stands for, or the real folder that shows through.
        self.lower = lower
        self.children: dict[str, Node] = {}


class Entry(NamedTuple):
    """A name in a folder, which need not exist."""

    path: str  # as the program knows it, without symbolic links; empty for the root
    location: str  # of its contents
    parent: "Entry | None"
    node: Node | None
    is_diverted: bool  # whether the kernel alone would have arrived elsewhere

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_merged(self) -> bool:
        """Whether it is a real folder that the program has changed."""
        return bool(self.node and self.node.lower and self.node.children)


def error_of(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class FileTree:
    def __init__(self, plan: Plan) -> None:
        self.upper = plan.upper
        self.root = Entry("", "/", None, Node("/"), False)
        self.thread = 0  # whom /proc/self means
        self._moved: dict[str, str] = {}  # the present paths of real folders
        self._folders: dict[str, Entry] = {}
        self._untouched_folders: dict[bytes, set[bytes]] = {}  # each with the names to look at
        self._has_passed_proc = False

    def is_in_scratch(self, location: str) -> bool:
        return is_within(location, self.upper)

    def path_of(self, location: str) -> str:
        """What the program calls a place that the kernel has named."""
        if self.is_in_scratch(location):
            return location[len(self.upper) :] or "/"
        moved = max((it for it in self._moved if is_within(location, it)), key=len, default=None)
        return location if moved is None else self._moved[moved] + location[len(moved) :]

    def note_change(self) -> None:
        self._folders.clear()
        self._untouched_folders.clear()

    def note_move(self, source: Entry, target: Entry) -> None:
        for location, path in self._moved.items():
            if is_within(path, source.path):
                self._moved[location] = target.path + path[len(source.path) :]
        if not self.is_in_scratch(source.location) and os.path.isdir(source.location):
            self._moved[source.location] = target.path

    def child(self, folder: Entry, name: str) -> Entry:
        path = f"{folder.path}/{name}"
        if node := folder.node and folder.node.children.get(name):
            location = node.lower or self.upper + path
        else:
            location = f"{folder.location.rstrip('/')}/{name}"
        return Entry(path, location, folder, node, folder.is_diverted or location != path)

    def find(self, path: str, follows: bool = True, links: int = 0) -> Entry:
        """By its absolute path. Raises OSError unless its folder exists."""
        if not (path := path.rstrip("/")):
            return self.root
        start, _, name = path.rpartition("/")
        folder = self._folders.get(start) or self._find_folder(start, links)
        if name == ".":
            return folder
        if name == "..":
            return (folder.parent or folder)._replace(is_diverted=folder.is_diverted)
        entry = self.child(folder, name)
        target = self._target_of(entry) if follows else None
        if target is None:
            return entry
        if links == _MOST_LINKS:
            raise error_of(errno.ELOOP)
        found = self.find(os.path.join(f"{folder.path}/", target), True, links + 1)
        return found._replace(is_diverted=True) if entry.is_diverted else found

    def is_untouched(self, path: bytes, follows: bool) -> bool:
        """True for most paths that the kernel can be left to find. It is quicker than find()."""
        start, _, name = path.rpartition(b"/")
        taken = self._untouched_folders.get(start)
        if taken is None or name in taken:
            return False
        return not follows or libc.readlink(path, _NOWHERE, 1) < 0

    def _find_folder(self, path: str, links: int) -> Entry:
        outer, self._has_passed_proc = self._has_passed_proc, False
        folder = self.find(path, True, links)
        os.stat(f"{folder.location}/")
        if len(self._folders) == _MOST_FOLDERS:
            self.note_change()
        if not self._has_passed_proc:  # whose links differ between processes, and over time
            self._folders[path] = folder
            if path and not folder.is_diverted and folder.path != "/proc":
                taken = ["", ".", "..", *(folder.node.children if folder.node else ())]
                self._untouched_folders[os.fsencode(path)] = set(map(os.fsencode, taken))
        self._has_passed_proc |= outer
        return folder

    def _target_of(self, entry: Entry) -> str | None:
        is_in_proc = entry.path.startswith("/proc/")
        self._has_passed_proc |= is_in_proc
        if entry.path in ("/proc/self", "/proc/thread-self"):
            return str(self.thread)
        try:
            target = os.readlink(entry.location)
        except OSError:
            return None
        if not is_in_proc:
            return target
        # Only the kernel can follow a link to a pipe, or to a file that has no name.
        return self.path_of(target) if target[0] == "/" and os.path.lexists(target) else None

    def members(self, folder: Entry) -> list[os.DirEntry[str]]:
        found = list(os.scandir(folder.location))
        if folder.node and folder.is_merged:
            found = [each for each in found if each.name not in folder.node.children]
            found += os.scandir(self.upper + folder.path)
        return found
