"""Telling the user's tests from the user's library. Installed packages are neither."""

import enum
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import FrameType

from .. import native
from ..errors import reporter

_TEST_NAME = re.compile(r"(unit_?)?tests?|testing|conftest|tests?_.*|.*_tests?|test_?utils?")
_MAIN = ("__main__", "__mp_main__")


class Role(enum.Enum):
    TESTS = enum.auto()
    LIBRARY = enum.auto()
    OTHER = enum.auto()


_roles: dict[str, Role] = {}
_declared: set[str] = set()


def _absolute(file: str) -> str:
    return os.path.realpath(os.path.join(reporter.current().ledger.session.root, file))


def declare_tests(file: str) -> None:
    """For a file that is known to hold tests, whatever its name."""
    if (path := _absolute(file)) not in _declared:
        _declared.add(path)
        _roles.clear()


def _holds_tests(file: str) -> bool:
    session, path = reporter.current().ledger.session, PurePath(_absolute(file))
    if str(path) in _declared or any(map(path.is_relative_to, session.settings.test_code)):
        return True
    if file.startswith("<"):
        return file.startswith("<doctest ")
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script and _absolute(script) == str(path):
        return True
    # The folders above the project say nothing, and a project in /tmp/test is not all tests.
    shared = PurePath(os.path.commonpath([path, _absolute("")]))
    names = path.with_suffix("").relative_to(shared).parts
    return shared.name == "tests" or any(map(_TEST_NAME.fullmatch, names))


def of_file(file: str) -> Role:
    if (role := _roles.get(file)) is None:
        if not native.is_user_file(file):
            role = Role.OTHER
        else:
            role = Role.TESTS if _holds_tests(file) else Role.LIBRARY
        _roles[file] = role
    return role


def of_frame(frame: FrameType) -> Role:
    role = of_file(file := frame.f_code.co_filename)
    if role is Role.LIBRARY and frame.f_globals.get("__name__") in _MAIN:  # -c, or a notebook
        declare_tests(file)
        return Role.TESTS
    return role


def of_running_line() -> Role:
    """Of the innermost line that is the user's."""
    site = native.current_site()
    return of_file(site[0]) if site else Role.OTHER


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def split(frames: Iterable[FrameType]) -> tuple[list[FrameType], FrameType | None]:
    """The library's frames within the innermost call that the tests make, and that caller."""
    inner: list[FrameType] = []
    for frame in frames:
        if (role := of_frame(frame)) is Role.TESTS:
            return inner, frame
        if role is Role.LIBRARY:
            inner.append(frame)
    return inner, None
