"""Text that is safe to show in a terminal, and its colours."""

import os
import unicodedata
from typing import TextIO

from .place import Place

_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36", "hint": "1;32", "source": "2"}
MAX_SOURCE = 160
_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """`text` with every character that could steer a terminal written as an escape."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or character in _BIDI_CONTROLS
        else character
        for character in text
    )


def wants_colour(stream: TextIO | None) -> bool:
    return (
        bool(stream and stream.isatty())
        and not os.environ.get("NO_COLOR")
        and os.environ.get("TERM") != "dumb"
    )


def paint(text: str, role: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if colour else text


def quote(place: Place | None, colour: bool) -> list[str]:
    if place is None or not place.source:
        return []
    source = place.source[:MAX_SOURCE] + "..." * (len(place.source) > MAX_SOURCE)
    return ["    " + paint(printable(source), "source", colour)]
