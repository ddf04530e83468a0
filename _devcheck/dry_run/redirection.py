"""What becomes of each stopped system call: it goes on, gets another path, or is answered here."""

import collections
import ctypes
import errno
import os
import re
import struct
from pathlib import Path

from .file_tree import Entry, error_of
from .overlay import Overlay
from .plan import MARKER, Plan
from .system_calls import (
    AT_EMPTY_PATH,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    SystemCall,
)
from .tracee import Tracee

_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
_AF_UNIX, _LONGEST_SOCKET_PATH = struct.pack("H", 1), 107
_DT_UNKNOWN, _DT_DIR, _DT_REG = 0, 4, 8
_MAY_CHANGE = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
# Importing torch makes 20,000 of these calls. With these flags, they do more than look.
_LOOK_UPS = {"stat": 0, "read_link": 0, "open": _MAY_CHANGE}


def _dirent(position: int, inode: int, kind: int, name: str) -> bytes:
    text = os.fsencode(name)
    length = (19 + len(text) + 8) & -8
    return struct.pack(f"QqHB{length - 19}s", inode, position, length, kind, text)


def _kind_of(member: os.DirEntry[str]) -> int:
    if member.is_dir(follow_symlinks=False):
        return _DT_DIR
    return _DT_REG if member.is_file(follow_symlinks=False) else _DT_UNKNOWN


def _number_in(file: str, field: str) -> int:
    found = re.search(rf"^{field}:\s*(\d+)".encode(), Path(file).read_bytes(), re.M)
    assert found is not None
    return int(found[1])


class Redirection:
    def __init__(self, plan: Plan, overlay: Overlay) -> None:
        self._plan, self._overlay, self._tree = plan, overlay, overlay.tree
        # What is left to list, by process, descriptor and path.
        self._listings: dict[tuple[int, int, str], collections.deque[bytes]] = {}
        self._socket_folders: dict[str, int] = {}

    def handle(self, tracee: Tracee, call: SystemCall) -> None:
        """Raises OSError for a call that fails, and overlay.Refusal."""
        if (changing_flags := _LOOK_UPS.get(call.handler)) is not None and call.path is not None:
            flags = call.implied_flags if call.flags is None else tracee.argument(call.flags)
            follows = call.handler == "open" or not flags & AT_SYMLINK_NOFOLLOW
            path = b"" if flags & changing_flags else tracee.peek_path(call.path)
            if self._tree.is_untouched(path, follows):
                return
        self._tracee, self._call, self._tree.thread = tracee, call, tracee.thread
        self._flags = call.implied_flags if call.flags is None else self._integer(call.flags)
        self._text = self._path_at(call.path)
        getattr(self, call.handler)()

    def _integer(self, position: int) -> int:
        return ctypes.c_int(self._tracee.argument(position)).value

    def _path_at(self, position: int | None) -> str:
        address = 0 if position is None else self._tracee.argument(position)
        return self._tracee.read_path(address) if address else ""

    def _link_to(self, position: int | None) -> str:
        """To the descriptor in that argument, or else to the working folder."""
        descriptor = _AT_FDCWD if position is None else self._integer(position)
        name = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
        return f"/proc/{self._tracee.thread}/{name}"

    def _location_of(self, position: int | None) -> str:
        try:
            return os.readlink(self._link_to(position))
        except FileNotFoundError:
            raise error_of(errno.EBADF) from None

    def _find(self, folder: int | None, text: str, follows: bool) -> Entry:
        if not text:
            raise error_of(errno.ENOENT)
        if text[0] != "/":
            if (start := self._location_of(folder))[0] != "/":
                raise error_of(errno.ENOTDIR)
            text = f"{self._tree.path_of(start)}/{text}"
        elif text.startswith(self._tree.upper):  # as getsockname() gives it
            text = self._tree.path_of(text)
        return self._tree.find(text, follows)

    def _subject(self, follows: bool) -> Entry:
        return self._find(self._call.folder, self._text, follows)

    def _target(self) -> Entry:
        """The second path of rename and link."""
        if self._call.folder is None:
            return self._find(None, self._path_at(1), False)
        return self._find(2, self._path_at(3), False)

    def _go_to(self, location: str) -> None:
        assert self._call.path is not None
        slash = "/" * self._text.endswith("/")
        self._tracee.point_argument_at(self._call.path, os.fsencode(f"{location}{slash}\0"))

    def _follows(self) -> bool:
        return not self._flags & AT_SYMLINK_NOFOLLOW or self._text.endswith("/")

    def look_up(self) -> Entry | None:
        entry = self._subject(self._follows()) if self._text else None
        if entry and entry.is_diverted:
            self._go_to(entry.location)
        return entry

    def stat(self) -> None:
        """A changed folder keeps its inode but gets a new time, by which Python finds modules."""
        entry, tracee = self.look_up(), self._tracee
        if entry is None or not entry.is_merged or self._call.path is None:
            return
        position, offset = (4, 112) if self._call.name == "statx" else (self._call.path + 1, 88)
        address = tracee.argument(position) + offset
        places = entry.location, self._tree.upper + entry.path
        time = max(os.stat(each).st_mtime_ns for each in places)

        def set_time(result: int) -> int:
            if result == 0:
                tracee.write(address, struct.pack("qq", *divmod(time, 10**9)))
            return result

        tracee.on_return = set_time

    def access(self) -> None:
        self.look_up()
        if self._plan.has_read_only_mounts:
            self._tracee.on_return = lambda result: 0 if result == -errno.EROFS else result

    def read_link(self) -> None:
        if self._text == MARKER:
            target = self._plan.scratch
        elif (entry := self._subject(False) if self._text else None) and re.fullmatch(
            r"/proc/\d+/(cwd|exe|fd/\d+)", entry.path
        ):
            target = self._tree.path_of(os.readlink(entry.location))
        else:
            self.look_up()
            return
        assert self._call.path is not None
        data = os.fsencode(target)[: self._integer(self._call.path + 2)]
        self._tracee.write(self._tracee.argument(self._call.path + 1), data)
        self._tracee.answer(len(data))

    def working_folder(self) -> None:
        location = self._location_of(None)
        if (path := self._tree.path_of(location)) == location or not os.path.exists(location):
            return
        if len(data := os.fsencode(f"{path}\0")) > self._tracee.argument(1):
            raise error_of(errno.ERANGE)
        self._tracee.write(self._tracee.argument(0), data)
        self._tracee.answer(len(data))

    def list_folder(self) -> None:
        tracee, descriptor, location = self._tracee, self._integer(0), self._location_of(0)
        try:
            folder = self._tree.find(self._tree.path_of(location))
        except OSError:  # it has been removed
            return
        if not folder.is_merged or folder.location != location:
            return
        key = _number_in(f"/proc/{tracee.thread}/status", "Tgid"), descriptor, folder.path
        if _number_in(f"/proc/{tracee.thread}/fdinfo/{descriptor}", "pos") == 0:
            rows = [(os.stat(f"{location}/{it}").st_ino, _DT_DIR, it) for it in (".", "..")]
            rows += [(it.inode(), _kind_of(it), it.name) for it in self._tree.members(folder)]
            self._listings[key] = collections.deque(
                _dirent(position, *row) for position, row in enumerate(rows, 1)
            )
        if (listing := self._listings.get(key)) is None:  # it began before the folder changed
            return
        address, room = tracee.argument(1), self._integer(2)

        # After the kernel's own call, which moves the position off 0.
        def replace(result: int) -> int:
            data = bytearray()
            while listing and len(data) + len(listing[0]) <= room:
                data += listing.popleft()
            tracee.write(address, bytes(data))
            return len(data)

        tracee.on_return = replace

    def open(self) -> None:
        flags = self._flags
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        entry = self._subject(not (flags & os.O_NOFOLLOW or is_exclusive))
        may_change = flags & _MAY_CHANGE and not flags & os.O_PATH
        location = self._overlay.open(entry, flags) if may_change else entry.location
        if entry.is_diverted or location != entry.location:
            self._go_to(location)

    def create(self) -> None:
        self._go_to(self._overlay.create(self._subject(False)))

    def set_attributes(self) -> None:
        """Landlock does not cover these calls, so each goes on only at a place that is writable."""
        if not self._text and self._call.folder is not None:
            if not self._overlay.is_writable(self._location_of(self._call.folder)):
                self._tracee.answer(0)
        elif location := self._overlay.set_attributes(self._subject(self._follows())):
            self._go_to(location)
        else:
            self._tracee.answer(0)

    def remove(self) -> None:
        if os.path.basename(self._text.rstrip("/")) in (".", ".."):
            raise error_of(errno.EINVAL)
        self._overlay.remove(self._subject(False), bool(self._flags & AT_REMOVEDIR))
        self._tracee.answer(0)

    def rename(self) -> None:
        if self._flags & ~_RENAME_NOREPLACE:  # as on a file system without RENAME_EXCHANGE
            raise error_of(errno.EINVAL)
        self._overlay.rename(self._subject(False), self._target(), may_replace=not self._flags)
        self._tracee.answer(0)

    def link(self) -> None:
        if not self._text and self._flags & AT_EMPTY_PATH:
            source = self._tree.find(self._link_to(0))
        else:
            source = self._subject(bool(self._flags & AT_SYMLINK_FOLLOW))
        os.lstat(source.location)  # the kernel looks here first
        self._overlay.link(source, self._target())
        self._tracee.answer(0)

    def socket_address(self) -> None:
        tracee, is_new = self._tracee, self._call.name == "bind"
        address = tracee.read(tracee.argument(1), min(max(self._integer(2), 0), 128))
        text = os.fsdecode(address[2:].partition(b"\0")[0])
        if not (address.startswith(_AF_UNIX) and text):
            return
        entry = self._find(None, text, not is_new)
        if is_new and os.path.lexists(entry.location):
            raise error_of(errno.EADDRINUSE)
        location = self._overlay.create(entry) if is_new else entry.location
        if entry.is_diverted or location != entry.location:
            address = _AF_UNIX + os.fsencode(self._shortened(location)) + b"\0"
            tracee.point_argument_at(1, address)
            tracee.set_argument(2, len(address))

    def _shortened(self, location: str) -> str:
        if len(os.fsencode(location)) <= _LONGEST_SOCKET_PATH:
            return location
        folder, name = os.path.split(location)
        known = self._socket_folders.get(folder)
        if known is None or not os.path.samestat(os.fstat(known), os.stat(folder)):
            self._socket_folders[folder] = os.open(folder, os.O_PATH)
        return f"/proc/{os.getpid()}/fd/{self._socket_folders[folder]}/{name}"
