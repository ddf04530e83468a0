"""Writing reports so that a reader sees a whole file or the old one."""

import os
from pathlib import Path

from . import json_format, sarif
from .record import Report


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _beside(path: Path) -> Path:
    return path.with_name(f".devcheck-{os.urandom(6).hex()}.tmp")


def check_writable(path: Path) -> None:
    """Raise OSError unless write_atomically(path) can be expected to work."""
    if path.is_dir():
        raise IsADirectoryError(0, "it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(0, "it is read-only")
    if not _is_stream(path):
        probe = _beside(path.resolve())
        probe.touch()
        probe.unlink()


def write_atomically(path: Path, text: str) -> None:
    if _is_stream(path):  # /dev/stdout or a pipe, which a rename would destroy
        path.write_text(text, encoding="utf-8")
        return
    target = path.resolve()
    temporary = _beside(target)
    try:
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_reports(report: Report, json_path: str | None, sarif_path: str | None) -> list[str]:
    """Write the requested files, and return a message for each that failed."""
    failures = []
    for path, dumps in [(json_path, json_format.dumps), (sarif_path, sarif.dumps)]:
        try:
            if path:
                write_atomically(Path(path), dumps(report))
        except OSError as error:
            failures.append(f"cannot write {path}: {error.strerror}")
    return failures
