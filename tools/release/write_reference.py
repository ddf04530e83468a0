"""Rewrite the tables of docs/reference.md from the declarations that the program itself uses."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from _devcheck.findings.kinds import KINDS
from _devcheck.session import options
from _devcheck.session.settings import DECLARED
from _devcheck.support.gpus import GIB, GPUS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _settings() -> str:
    only = {"": "", "run": "; not for pytest", "pytest": "; for pytest only"}
    rows = []
    for task in dict.fromkeys(declared.task for declared in DECLARED.values()):
        rows.append([f"**To {task}**", ""])
        for key, declared in DECLARED.items():
            if declared.task == task:
                forms = (f"`{flag} {declared.metavar}".strip() + "`" for flag in options.flags(key))
                rows.append([", ".join(forms), declared.help + only[declared.only]])
    return _table(["Option", "Meaning"], rows)


def _kinds() -> str:
    rows = ([f"`{name}`", it.severity, it.description, it.fix] for name, it in KINDS.items())
    return _table(["Kind", "Severity", "Meaning", "Usual fix"], rows)


def _gpus() -> str:
    rows = (
        [it.name, "{}.{}".format(*it.capability), it.memory // GIB, f"{it.total_memory >> 20:,}"]
        for it in GPUS.values()
    )
    return _table(["Name", "Compute capability", "GiB", "`total_memory` in MiB"], rows)


def up_to_date(page: str) -> str:
    tables = {"settings": _settings(), "kinds": _kinds(), "gpus": _gpus()}
    marked = r"(<!-- (\w+): written by tools/release/write_reference.py -->\n)(?:\|.*\n)*"
    return re.sub(marked, lambda match: match[1] + tables[match[2]], page)


if __name__ == "__main__":
    PAGE.write_text(up_to_date(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
