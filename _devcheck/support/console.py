"""Writing to a stream that may be closed, full or ASCII, without raising or leaving a trace."""

import contextlib
import os
import sys
from typing import TextIO


def encodable(text: str, stream: TextIO | None) -> str:
    """`text`, with escapes for what `stream` cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def write_line(stream: TextIO | None, text: str) -> None:
    """Never raises. A closed standard stream is None."""
    if stream is None:
        return
    with contextlib.suppress(OSError, ValueError):
        line = encodable(text, stream) + "\n"
        if any(stream is each for each in (sys.__stdout__, sys.__stderr__)):
            # Past the buffer: bytes stuck there would fail the program's next print, or its exit.
            stream.flush()
            write_all(stream.fileno(), line.encode(stream.encoding))
        else:
            stream.write(line)
            stream.flush()


def say(text: str) -> None:
    write_line(sys.stderr, text)
