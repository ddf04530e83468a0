"""Settings, from the command line and from [tool.devcheck] in pyproject.toml."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from _devcheck.findings import files
from _devcheck.findings.record import KINDS

MAX_DEVICES = 64


class SettingError(ValueError):
    pass


@dataclasses.dataclass(frozen=True)
class Settings:
    devices: int = 2
    memory: int | None = None
    keep_going: bool = False
    exit_zero: bool = False
    syncs: bool = False
    strict: bool = False
    json: str | None = None
    sarif: str | None = None
    ignore: tuple[str, ...] = ()
    user_code: tuple[str, ...] = ()
    library_code: tuple[str, ...] = ()

    def check_report_paths(self) -> None:
        paths = [Path(path) for path in (self.json, self.sarif) if path]
        for path in paths:
            try:
                files.check_writable(path)
            except OSError as error:
                raise SettingError(f"cannot write the report {path}: {error.strerror}") from error
        if len({path.resolve() for path in paths}) < len(paths):
            raise SettingError(f"the JSON and SARIF reports cannot both be {self.json}")


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise SettingError(f"unknown kind {kind!r}; the kinds are {', '.join(KINDS)}")


def _devices(value: Any, base: Path) -> int:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
        value = int(value)
    if type(value) is not int or not 1 <= value <= MAX_DEVICES:
        raise SettingError(f"expected a whole number from 1 to {MAX_DEVICES}, but got {value!r}")
    return value


def _memory(value: Any, base: Path) -> int:
    size = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMGT])i?)?B?", str(value), re.IGNORECASE)
    count = size and int(float(size[1]) * 1024 ** " KMGT".index((size[2] or " ").upper()))
    if not count or count >= 2**63:
        raise SettingError(f"expected a size such as 8G or 512M, but got {value!r}")
    return count


def _flag(value: Any, base: Path) -> bool:
    if not isinstance(value, bool):
        raise SettingError(f"expected true or false, but got {value!r}")
    return value


def _path(value: Any, base: Path) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise SettingError(f"expected a file name, but got {value!r}")
    return str(base / value)


def _strings(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise SettingError(f"expected a list of strings, but got {value!r}")
    return tuple(value)


def _ignore(value: Any, base: Path) -> tuple[str, ...]:
    entries = []
    for entry in _strings(value):
        kind, _, pattern = entry.partition(":")
        check_kind(kind)
        anchored = pattern if pattern.startswith("*") else str(base / pattern)
        entries.append(f"{kind}:{anchored if pattern else '*'}")
    return tuple(entries)


def _code(value: Any, base: Path) -> tuple[str, ...]:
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


_PARSERS: dict[str, Callable[[Any, Path], Any]] = {
    "devices": _devices,
    "memory": _memory,
    "keep-going": _flag,
    "exit-zero": _flag,
    "syncs": _flag,
    "strict": _flag,
    "json": _path,
    "sarif": _path,
    "ignore": _ignore,
    "user-code": _code,
    "library-code": _code,
}


def _parse(given: Mapping[str, Any], base: Path, prefix: str) -> dict[str, Any]:
    parsed = {}
    for key, value in given.items():
        if key not in _PARSERS:
            raise SettingError(f"{prefix}{key!r} is unknown; the keys are {', '.join(_PARSERS)}")
        try:
            parsed[key.replace("-", "_")] = _PARSERS[key](value, base)
        except SettingError as error:
            raise SettingError(f"{prefix}{key}: {error}") from None
    return parsed


def _from_pyproject(folder: Path) -> dict[str, Any]:
    """The nearest [tool.devcheck] in `folder` or above it."""
    for path in (parent / "pyproject.toml" for parent in [folder, *folder.parents]):
        if not path.is_file():
            continue
        try:
            text = path.read_text(encoding="utf-8-sig")
            if "devcheck" not in text:  # as in most projects, which then skip the parser
                continue
            import tomllib

            table = tomllib.loads(text).get("tool", {}).get("devcheck")
        except (OSError, ValueError, AttributeError) as error:
            raise SettingError(f"cannot read {path} as UTF-8 TOML: {error}") from error
        if isinstance(table, dict):
            return _parse(table, path.parent, f"{path}: [tool.devcheck] ")
        if table is not None:
            raise SettingError(f"{path}: tool.devcheck should be a table")
    return {}


def load(given: Mapping[str, Any], prefix: str = "--", folder: Path | None = None) -> Settings:
    """Combine pyproject.toml with `given`, whose values win unless None; lists add up.

    Raises SettingError, in which `prefix` leads the names of the given settings.
    """
    values = _from_pyproject(folder or Path.cwd())
    present = {key.replace("_", "-"): value for key, value in given.items() if value is not None}
    for key, value in _parse(present, Path.cwd(), prefix).items():
        values[key] = values.get(key, ()) + value if isinstance(value, tuple) else value
    return Settings(**values)
