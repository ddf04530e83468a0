"""`devcheck explain`."""

import re
import sys

from _devcheck.findings import explanation
from _devcheck.findings.kinds import KINDS
from _devcheck.session.values import check_kind
from _devcheck.support.console import write_line


def _listing() -> str:
    width = max(map(len, KINDS))
    rows = (
        f"{name:<{width}}  {kind.severity:<7}  {kind.description.partition('. ')[0].rstrip('.')}"
        for name, kind in KINDS.items()
    )
    return "\n".join([*rows, "", "`devcheck explain KIND` shows a faulty example and its fix."])


def explain(typed: str | None) -> int:
    if typed is None:
        write_line(sys.stdout, _listing())
        return 0
    # People paste a report's label, error[stream-race].
    name = re.sub(r"^\w*\[(.*)\]$", r"\1", typed).lower().replace("_", "-")
    check_kind(name)
    write_line(sys.stdout, f"{KINDS[name].severity}[{name}]: {explanation.as_text(name)}")
    return 0
