"""Knowing a finding again after the lines around it have been edited."""

import collections
import os
import re
from collections.abc import Sequence

from .record import Finding, Place

_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|#.*""")


def _without_number(place: Place) -> tuple[str, str]:
    code = _STRING_OR_COMMENT.sub(r"\1", place.source)
    return os.path.basename(place.path), "".join(code.split())


def signature(finding: Finding) -> tuple[object, ...]:
    """Its identity with the text of lines for their numbers, and without folders.

    Made only of what every report of schema 1 has, so that any can serve as a baseline.
    """
    place, cause = finding.location, finding.cause
    return (
        finding.kind,
        finding.severity,
        place and _without_number(place),
        _without_number(cause) if isinstance(cause, Place) else cause,
        None if place and place.source else finding.op,  # as for `python -c`
    )


def line_of(finding: Finding) -> int:
    return finding.location.line if finding.location else 0


def fingerprints(findings: Sequence[Finding]) -> list[str]:
    """One for each. Findings on lines that read the same are numbered from the top."""
    import hashlib

    seen: collections.Counter[str] = collections.Counter()
    result = [""] * len(findings)
    for index, finding in sorted(enumerate(findings), key=lambda pair: line_of(pair[1])):
        text = ascii((finding.location and finding.location.path, signature(finding)))
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        seen[digest] += 1
        result[index] = f"{digest}:{seen[digest]}"
    return result
