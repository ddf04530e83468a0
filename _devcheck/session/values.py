"""Checking a setting's value, as TOML or a command line gives it. Paths start from `base`."""

import os
import re
from pathlib import Path
from typing import Any

from _devcheck.findings.kinds import KINDS
from _devcheck.support import gpus

MAX_DEVICES = 64
_MOST_RANKS = 1 << 20
_LEAST_MEMORY = 1024  # the self-test's two tensors
STAND_INS = ("flash-attn",)


class SettingError(ValueError):
    pass


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        import difflib

        guess = "".join(
            f" (did you mean {it}?)" for it in difflib.get_close_matches(kind, KINDS, 1)
        )
        raise SettingError(f"unknown kind {kind!r}{guess}; the kinds are {', '.join(KINDS)}")


def devices(value: Any, base: Path) -> int:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
        value = int(value)
    if type(value) is not int or not 1 <= value <= MAX_DEVICES:
        raise SettingError(f"expected a whole number from 1 to {MAX_DEVICES}, but got {value!r}")
    return value


def steps(value: Any, base: Path) -> int:
    if isinstance(value, bool) or not re.fullmatch(r"0*[1-9][0-9]{0,17}", str(value)):
        raise SettingError(f"expected a whole number from 1 up, but got {value!r}")
    return int(value)


def world_size(value: Any, base: Path) -> int:
    if (size := steps(value, base)) > _MOST_RANKS:
        raise SettingError(f"expected at most {_MOST_RANKS}, but got {value!r}")
    return size


def ranks(value: Any, base: Path) -> list[int]:
    """From a list of numbers, or from text such as 0,8-11."""
    entries = value if isinstance(value, list) else str(value).split(",")
    chosen: set[int] = set()
    for entry in entries or [""]:
        found = re.fullmatch(r"\s*([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?\s*", str(entry))
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise SettingError(f"expected ranks such as 0,8-11, but got {value!r}")
        chosen.update(range(int(found[1]), int(found[2] or found[1]) + 1)[: MAX_DEVICES + 1])
        if len(chosen) > MAX_DEVICES:
            raise SettingError(f"each is a process, so at most {MAX_DEVICES} can be played")
    return sorted(chosen)


def memory(value: Any, base: Path) -> int:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(value)) and 0 < float(value) < _LEAST_MEMORY:
        raise SettingError(f"{value} has no unit, so it means bytes; did you mean {value}G?")
    try:
        size = gpus.parse_size(value)
    except ValueError as error:
        raise SettingError(str(error)) from None
    if size < _LEAST_MEMORY:
        raise SettingError(f"expected at least 1K, but got {value!r}")
    return size


def rate(value: Any, base: Path) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", str(value)) or not float(value):
        raise SettingError(f"expected GB/s, such as 12.5 for 100 Gb/s, but got {value!r}")
    return float(value)


def gpu(value: Any, base: Path) -> str:
    try:
        return gpus.find(str(value)).label
    except ValueError as error:
        raise SettingError(str(error)) from None


def severity(value: Any, base: Path) -> str:
    if value not in ("error", "warning"):
        raise SettingError(f"expected error or warning, but got {value!r}")
    return str(value)


def flag(value: Any, base: Path) -> bool:
    if not isinstance(value, bool):
        raise SettingError(f"expected true or false, but got {value!r}")
    return value


def path(value: Any, base: Path) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise SettingError(f"expected a file name, but got {value!r}")
    return str(base / value)


def _strings(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise SettingError(f"expected a list of strings, but got {value!r}")
    return tuple(value)


def paths(value: Any, base: Path) -> tuple[str, ...]:
    return tuple(path(os.path.expanduser(each), base) for each in _strings(value))


def stand_ins(value: Any, base: Path) -> tuple[str, ...]:
    # As pip reads them.
    names = {re.sub(r"[-_.]+", "-", each).lower(): each for each in _strings(value)}
    for name, given in names.items():
        if name not in STAND_INS:
            raise SettingError(
                f"there is none for {given!r}; there is one for {', '.join(STAND_INS)}"
            )
    return tuple(names)


def ignore(value: Any, base: Path) -> tuple[str, ...]:
    """As kind:pattern, for fnmatch on absolute paths."""
    folder = re.sub(r"[*?[]", r"[\g<0>]", str(base))
    entries = []
    for entry in _strings(value):
        kind, _, pattern = entry.partition(":")
        check_kind(kind)
        # A bracket may start a set of characters, or be part of a name.
        for reading in dict.fromkeys([pattern or "*", pattern.replace("[", "[[]") or "*"]):
            anchored = reading if reading[0] == "*" else os.path.join(folder, reading)
            entries.append(f"{kind}:{os.path.normpath(anchored)}")
    return tuple(entries)


def code(value: Any, base: Path) -> tuple[str, ...]:
    """Absolute paths, from paths and from the names of installed packages."""
    import importlib.util

    paths: list[str] = []
    for entry in _strings(value):
        if entry and (base / entry).exists():
            paths.append(str((base / entry).resolve()))
        elif entry.isidentifier() and (spec := importlib.util.find_spec(entry)):
            paths += spec.submodule_search_locations or [str(spec.origin)]
        else:
            raise SettingError(f"{entry!r} is neither a path nor an installed package")
    return tuple(paths)
