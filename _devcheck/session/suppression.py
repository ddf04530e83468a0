"""`# devcheck: ignore[kind]` comments, and the `ignore` setting."""

import fnmatch
import functools
import linecache
import os
import re
import tokenize
from collections.abc import Callable

from _devcheck.findings.kinds import KINDS
from _devcheck.findings.place import CELL
from _devcheck.findings.record import Finding

from .session import Session
from .values import SettingError, check_kind

_MENTION = re.compile(r"#\s*devcheck(?:\s*:|\s+ignore)[^#]*", re.IGNORECASE)
_DIRECTIVE = re.compile(r"#\s*devcheck:\s*ignore(?:\s*\[([^\]]*)\].*|((?:[\s,;.:].*)?))")
_FORMS = "write `# devcheck: ignore` or `# devcheck: ignore[kind, ...]`"


def _is_a_reason(text: str) -> bool:
    """As against kinds in the wrong form: `ignore (syncs)` was not meant to hide every kind."""
    words = re.findall(r"[a-z]+", text.lower())
    if not words or re.match(r"\s+(-+|[\u2013\u2014])\s", text):
        return not re.match(r"\s*\[", text)
    first = re.split(r"[^\w-]+", text.strip().lower())[0].replace("_", "-").removesuffix("s")
    is_a_kind = any(first in kind for kind in KINDS) and len(first) > 3
    return len(words) > 1 and not is_a_kind and not re.match(r"\s*[][(:=]", text)


def _parse(comment: str, complain: Callable[[str], None]) -> set[str]:
    found = _DIRECTIVE.fullmatch(comment)
    listed, reason = found.groups() if found else (None, None)
    if listed is None:
        if reason is not None and _is_a_reason(reason):
            return set(KINDS)
        complain(f"`{comment.strip()}` hides nothing; {_FORMS}")
        return set()
    kinds = {kind.strip() for kind in listed.split(",")}
    for kind in sorted(kinds):
        try:
            check_kind(kind)
        except SettingError as error:
            complain(str(error))
    return kinds


@functools.cache
def _directives(path: str) -> tuple[dict[int, set[str]], list[tuple[int, str]]]:
    """The kinds ignored on each line, and the mistakes. A comment covers its own statement."""
    lines = linecache.getlines(path)
    ignored: dict[int, set[str]] = {}
    mistakes: list[tuple[int, str]] = []
    if not any("devcheck" in line.lower() and "#" in line for line in lines):
        return ignored, mistakes
    kinds: set[str] = set()
    first = None

    def complain(text: str) -> None:
        mistakes.append((token.start[0], text))

    try:
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type == tokenize.COMMENT:
                if first is not None:
                    kinds = kinds.union(
                        *(_parse(m, complain) for m in _MENTION.findall(token.string))
                    )
                elif _DIRECTIVE.match(token.string):
                    complain(
                        "a comment on a line of its own hides nothing; put it on the statement"
                    )
            elif token.type == tokenize.NEWLINE and first is not None:
                ignored.update(dict.fromkeys(range(first, token.start[0] + 1), kinds))
                kinds, first = set(), None
            elif token.string.strip():
                first = first or token.start[0]
    except (tokenize.TokenError, SyntaxError):  # the file has changed since it was compiled
        pass
    return ignored, mistakes


def is_suppressed(
    finding: Finding, session: Session, notify: Callable[[str], None] | None = None
) -> bool:
    """`notify` hears of the mistyped comments in the finding's file."""
    place = finding.location
    path = "" if place is None else place.file
    if path and not path.startswith("<"):
        path = os.path.join(session.root, path)
    for entry in session.settings.ignore:
        kind, _, pattern = entry.partition(":")
        if kind == finding.kind and any(
            fnmatch.fnmatchcase(path, each)
            for each in (pattern, f"{pattern}/*", pattern + CELL.format("*"))
        ):
            return True
    if place is None:
        return False
    ignored, mistakes = _directives(path)
    for line, mistake in mistakes if notify else ():
        notify(f"{place.file}:{line}: {mistake}")  # type: ignore[misc]
    return finding.kind in ignored.get(place.line, ())
