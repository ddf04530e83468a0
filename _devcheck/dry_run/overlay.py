"""Changing files in the scratch folder only, as overlayfs does in its upper layer.

A real file first gets an empty placeholder there, which can be renamed, linked or removed at no
cost. Its contents follow only when it is opened for writing.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable

from . import libc
from .file_tree import Entry, FileTree, Node, error_of
from .plan import PLACEHOLDER, Plan, is_within
from .system_calls import AT_SYMLINK_FOLLOW

_LARGEST_COPIED_FOR_ATTRIBUTES = 64 << 20


class Refusal(Exception):
    """A write that can neither be let through nor discarded: its path, and why."""


def _copy_sparsely(source: str, target: str) -> None:
    with open(source, "rb") as old, open(target, "r+b", buffering=0) as new:
        new.truncate(size := os.fstat(old.fileno()).st_size)
        start = 0
        while start < size:
            try:
                start = os.lseek(old.fileno(), start, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # the rest is a hole
                    return
                raise
            length = os.lseek(old.fileno(), start, os.SEEK_HOLE) - new.seek(start)
            start += os.sendfile(new.fileno(), old.fileno(), start, length) or size


def _parent(entry: Entry) -> Entry:
    if entry.parent is None:
        raise error_of(errno.EBUSY)
    return entry.parent


class Overlay:
    """Its methods raise OSError as the kernel would. Some return where the kernel is to act."""

    def __init__(self, plan: Plan, record: Callable[[str, bool], None]) -> None:
        """`record` hears of each path whose change will be discarded, or is one no longer."""
        self.tree, self._plan, self._record = FileTree(plan), plan, record
        self._writable = tuple(f"{each}/" for each in [*plan.writable, "/sys"])
        self._existed: dict[str, bool] = {}  # for each changed path
        # No listing shows the scratch folder, since the program could remove it.
        scratch = self.tree.find(plan.scratch)
        self._node_of(_parent(scratch)).children[scratch.name] = Node(plan.scratch)
        self.tree.note_change()

    def is_writable(self, location: str) -> bool:
        return f"{location}/".startswith(self._writable)

    def _is_kept(self, entry: Entry) -> bool:
        return any(is_within(entry.path, each) for each in self._plan.kept)

    def _check_permission(self, entry: Entry) -> None:
        try:
            libc.call("access", os.fsencode(entry.location), os.W_OK)
        except OSError as error:
            if not (error.errno == errno.EROFS and self._plan.has_read_only_mounts):
                raise

    def _node_of(self, entry: Entry) -> Node:
        """Takes its name over, and those of the folders above it."""
        if entry.parent is None:
            assert entry.node is not None
            return entry.node
        siblings = self._node_of(entry.parent).children
        if entry.name not in siblings:
            is_real = not self.tree.is_in_scratch(entry.location)
            siblings[entry.name] = self._make_placeholder(entry) if is_real else Node()
            self.tree.note_change()
        return siblings[entry.name]

    def _make_placeholder(self, entry: Entry) -> Node:
        place = self.tree.upper + entry.path
        try:
            mode = os.lstat(entry.location).st_mode
        except FileNotFoundError:
            return Node()
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(entry.location), place)
            return Node()
        if stat.S_ISDIR(mode):
            os.mkdir(place)
        else:
            os.close(os.open(place, os.O_CREAT | os.O_EXCL, PLACEHOLDER | 0o600))
        return Node(entry.location)

    def _take_over(self, entry: Entry) -> str:
        """Where its name can be made, replaced or removed."""
        folder = _parent(entry)
        if self.is_writable(folder.location) and entry.node is None:
            return entry.location
        self._check_permission(folder)
        self._node_of(entry)
        return self.tree.upper + entry.path

    def _fill(self, entry: Entry, with_contents: bool = True) -> str:
        """Turn a file's placeholder into its copy."""
        node, place = self._node_of(entry), self.tree.upper + entry.path
        if node.lower:
            try:
                if with_contents:
                    _copy_sparsely(node.lower, place)
                shutil.copystat(node.lower, place)
            except OSError as error:
                os.truncate(place, 0)
                cause = f"it could not be copied to {self._plan.scratch}: {error.strerror}"
                raise Refusal(entry.path, cause) from error
            node.lower = None
        return place

    def _fill_all(self, entry: Entry) -> None:
        if self.is_writable(entry.location) and entry.node is None:
            return
        node = self._node_of(entry)
        if not stat.S_ISDIR(os.lstat(entry.location).st_mode):
            self._fill(entry)
            return
        for member in self.tree.members(entry := entry._replace(node=node)):
            self._fill_all(self.tree.child(entry, member.name))
        node.lower = None

    def _note_changed(self, entry: Entry, existed: bool) -> None:
        is_news = entry.path not in self._existed and not self.is_writable(_parent(entry).location)
        if is_news and not self._is_kept(entry):
            self._existed[entry.path] = existed
            self._record(entry.path, True)

    def _note_removed(self, entry: Entry) -> None:
        self._note_changed(entry, existed=True)
        if self._existed.get(entry.path) is False:
            del self._existed[entry.path]
            self._record(entry.path, False)

    def _replace_node(self, entry: Entry, node: Node) -> Node:
        """Returns the former one."""
        self.tree.note_change()
        is_plain = self.is_writable(_parent(entry).location) and entry.node is None
        if is_plain and not (node.lower or node.children):
            return Node()
        siblings = self._node_of(_parent(entry)).children
        former, siblings[entry.name] = siblings.get(entry.name, Node()), node
        return former

    def _check_is_empty(self, entry: Entry) -> None:
        is_folder = stat.S_ISDIR(os.lstat(entry.location).st_mode)
        if is_folder and self.tree.members(entry):
            raise error_of(errno.ENOTEMPTY)

    def create(self, entry: Entry) -> str:
        if os.path.lexists(entry.location):
            raise error_of(errno.EEXIST)
        place = self._take_over(entry)
        self._note_changed(entry, existed=False)
        return place

    def open(self, entry: Entry, flags: int) -> str:
        if self.is_writable(entry.location) and os.path.lexists(entry.location):
            return entry.location
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            self._check_permission(entry)
            self._node_of(entry)
            return self.tree.upper + entry.path
        if flags & os.O_CREAT and (flags & os.O_EXCL or not os.path.lexists(entry.location)):
            return self.create(entry)
        if not flags & (os.O_ACCMODE | os.O_TRUNC):
            return entry.location
        mode = os.lstat(entry.location).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISBLK(mode):
            raise Refusal(entry.path, "it is a pipe or a disk")
        if not stat.S_ISREG(mode):
            return entry.location
        self._check_permission(entry)
        self._note_changed(entry, existed=True)
        return self._fill(entry, with_contents=not flags & os.O_TRUNC)

    def set_attributes(self, entry: Entry) -> str | None:
        """None where the change is not worth a copy, and is dropped."""
        status = os.lstat(entry.location)
        if self.is_writable(entry.location):
            return entry.location
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_COPIED_FOR_ATTRIBUTES:
            return None
        self._note_changed(entry, existed=True)
        return self._fill(entry)

    def remove(self, entry: Entry, is_folder: bool) -> None:
        self._check_is_empty(entry) if is_folder else os.lstat(entry.location)
        (os.rmdir if is_folder else os.unlink)(self._take_over(entry))
        self._replace_node(entry, Node())
        self._note_removed(entry)

    def rename(self, source: Entry, target: Entry, may_replace: bool) -> None:
        is_folder = stat.S_ISDIR(os.lstat(source.location).st_mode)
        if (existed := os.path.lexists(target.location)) and not may_replace:
            raise error_of(errno.EEXIST)
        if existed and os.path.samestat(os.lstat(source.location), os.lstat(target.location)):
            return
        if is_within(target.path, source.path):
            raise error_of(errno.EINVAL)
        if existed and is_folder:
            self._check_is_empty(target)
        old, new = self._take_over(source), self._take_over(target)
        if self._is_kept(target) or not self.tree.is_in_scratch(new):
            self._fill_all(source)
        try:
            os.rename(old, new)
        except OSError as error:  # the scratch folder may be on another disk
            if error.errno != errno.EXDEV:
                raise
            with contextlib.suppress(FileNotFoundError):
                (os.rmdir if is_folder else os.unlink)(new)
            shutil.move(old, new)
        node = self._replace_node(source, Node())
        self._replace_node(target, node if self.tree.is_in_scratch(new) else Node())
        self.tree.note_move(source, target)
        self._note_removed(source)
        self._note_changed(target, existed)

    def link(self, source: Entry, target: Entry) -> None:
        if stat.S_ISDIR(os.lstat(source.location).st_mode):
            raise error_of(errno.EEXIST if os.path.lexists(target.location) else errno.EPERM)
        new, old, node = self.create(target), source.location, Node()
        if not self.is_writable(old):
            old, node = self.tree.upper + source.path, self._node_of(source)
            if self._is_kept(target) or not self.tree.is_in_scratch(new):
                self._fill(source)
        try:
            # Below /proc, it is a file that has no name yet.
            flags = AT_SYMLINK_FOLLOW * old.startswith("/proc/")
            libc.call("linkat", 0, os.fsencode(old), 0, os.fsencode(new), flags)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            shutil.copy2(old, new)
        self._replace_node(target, node)
