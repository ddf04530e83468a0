"""`# devcheck: ignore[kind]` comments, and the `ignore` setting."""

import fnmatch
import functools
import linecache
import os
import re
import sys
import tokenize

from _devcheck.findings.record import Finding
from _devcheck.findings.text import printable

from .session import Session
from .settings import SettingError, check_kind

_DIRECTIVE = re.compile(r"#\s*devcheck:\s*ignore\b(?:\s*\[([^\]]*)\]?)?")
_EVERY_KIND = "*"


@functools.cache
def _directives(path: str) -> dict[int, set[str]]:
    """The kinds ignored on each line. A comment covers its whole statement."""
    lines = linecache.getlines(path)
    ignored: dict[int, set[str]] = {}
    if not any("devcheck:" in line for line in lines):
        return ignored
    kinds: set[str] = set()
    first = None
    try:
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type == tokenize.COMMENT and (found := _DIRECTIVE.search(token.string)):
                kinds |= _parse_kinds(found[1], f"{path}:{token.start[0]}")
            elif token.type == tokenize.NEWLINE:
                ignored.update(dict.fromkeys(range(first or 0, token.start[0] + 1), kinds))
                kinds, first = set(), None
            elif token.string.strip() and token.type != tokenize.COMMENT:
                first = first or token.start[0]
    except (tokenize.TokenError, SyntaxError):  # the file has changed since it was compiled
        pass
    return ignored


def _parse_kinds(listed: str | None, place: str) -> set[str]:
    if listed is None:
        return {_EVERY_KIND}
    kinds = {kind.strip() for kind in listed.split(",")}
    for kind in sorted(kinds):
        try:
            check_kind(kind)
        except SettingError as error:
            print(printable(f"devcheck: {place}: {error}"), file=sys.stderr)
    return kinds


def is_suppressed(finding: Finding, session: Session) -> bool:
    place = finding.location
    path = "" if place is None else place.file
    if path and not path.startswith("<"):
        path = os.path.join(session.root, path)
    for entry in session.settings.ignore:
        kind, _, pattern = entry.partition(":")
        if kind == finding.kind and (
            fnmatch.fnmatchcase(path, pattern)
            or path == pattern
            or path.startswith(pattern + os.sep)
        ):
            return True
    return bool(place and _directives(path).get(place.line, set()) & {finding.kind, _EVERY_KIND})
