"""Writing reports so that a reader sees a whole file or the old one, and nothing else is lost."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path

from _devcheck.support.console import write_all

from . import json_format, memory_html, sarif, trace
from .record import Report


def _descriptor(path: Path) -> int | None:
    """The open file that `path` is. Opening it anew would truncate a log, or write over it."""
    if named := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]+)", str(path)):
        return int(named[1])
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _beside(path: Path) -> Path:
    return path.with_name(f".devcheck-{os.urandom(6).hex()}.tmp")


def _is_empty_or_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
        if start.startswith((memory_html.START.encode(), trace.START.encode())):
            return True
        if b"{" not in start:  # so that a checkpoint is not read whole
            return not (start.strip() or file.read(1))
        try:
            data = json.loads(start + file.read())
        except (ValueError, RecursionError):
            return False
    keys = data.keys() if isinstance(data, dict) else set()
    return keys >= {"schema", "findings"} or (keys >= {"runs"} and data.get("version") == "2.1.0")


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(0, "it is a folder")
    if path.is_file() and not _is_empty_or_a_report(path):
        raise FileExistsError(
            0, "that would overwrite a file that is not a report; is the report's name missing?"
        )


def check_writable(path: Path) -> None:
    """Raise OSError unless write(path) can be expected to work."""
    if (descriptor := _descriptor(path)) is not None:
        os.fstat(descriptor)
        return
    _check_replaceable(path)
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(0, "it is read-only")
    if not _is_stream(path):
        probe = _beside(path.resolve())
        probe.touch()
        probe.unlink()


def write(path: Path, text: str) -> None:
    data = text.encode()
    if (descriptor := _descriptor(path)) is not None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        write_all(descriptor, data)
    elif _is_stream(path):  # a pipe or a terminal, which a rename would destroy
        path.write_bytes(data)
    else:
        _check_replaceable(path)  # again, since the program may have written there
        temporary = _beside(target := path.resolve())
        try:
            temporary.write_bytes(data)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_reports(
    report: Report,
    json_path: str | None,
    sarif_path: str | None,
    html_path: str | None,
    trace_path: str | None,
) -> list[str]:
    """Write the requested files, and return a message for each that failed."""
    failures = []
    for path, dumps in [
        (json_path, json_format.dumps),
        (sarif_path, sarif.dumps),
        (html_path, memory_html.dumps),
        (trace_path, trace.dumps),
    ]:
        try:
            if path:
                write(Path(path), dumps(report))
        except OSError as error:
            failures.append(f"cannot write {path}: {error.strerror}")
    return failures
