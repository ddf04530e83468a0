"""What a dry run says about the files that it did not change."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from _devcheck.findings.record import Finding

from .events import Event, WriteDiscarded, WriteRefused, of_type

_MOST_NAMED = 5


def _shown(path: str, root: str) -> str:
    return os.path.relpath(path, root) if PurePath(path).is_relative_to(root) else path


def _summarised(path: PurePath, root: str) -> str:
    """Within `root`, the entry that holds it."""
    return path.relative_to(root).parts[0] if PurePath(root) in path.parents else str(path)


def _is_bytecode(path: PurePath) -> bool:
    if sys.pycache_prefix and path.is_relative_to(os.path.realpath(sys.pycache_prefix)):
        return True
    return "__pycache__" in path.parts


def _paths(events: Sequence[Event], root: str) -> list[str]:
    """Without what lies within another, or is temporary by its nature. Those in `root` first."""
    states = {it.path: it.is_changed for it in of_type(events, WriteDiscarded)}
    changed = {PurePath(path) for path, is_changed in states.items() if is_changed}
    temporary = {"/dev/shm", os.path.realpath(tempfile.gettempdir())} - {root}
    shown = {
        _summarised(path, root)
        for path in changed
        if str(path.parent) not in temporary and not _is_bytecode(path)
        if not path.parent.match("pytest-of-*")
        if changed.isdisjoint(path.parents)
    }
    return sorted(shown, key=lambda path: (os.path.isabs(path), path))


def findings(events: Sequence[Event], root: str) -> Iterator[Finding]:
    root = os.path.realpath(root)
    for path, cause in {it.path: it.cause for it in of_type(events, WriteRefused)}.items():
        yield Finding.of(
            "not-simulated",
            f"a dry run may not write to {path}, because {cause}",
            hint=f"to let the program change it, pass --writable {_shown(path, root)}",
        )
    if paths := _paths(events, root):
        more = f" and {len(paths) - _MOST_NAMED:,} more" * (len(paths) > _MOST_NAMED)
        yield Finding.of(
            "not-saved",
            f"this was a dry run, so its changes to {', '.join(paths[:_MOST_NAMED])}{more} were "
            "discarded",
            hint="--writable PATH keeps what is written there",
        )
