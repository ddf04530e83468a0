"""Reading the fields of a JSON report, each held to its type."""

from typing import Any

from .place import Place


class UnreadableReport(ValueError):
    pass


def place_to_json(place: Place | None) -> dict[str, Any] | None:
    return place and {"file": place.file, "line": place.line}  # type: ignore[return-value]


def field(data: Any, name: str, kind: type, default: Any = ...) -> Any:
    if not isinstance(data, dict):
        raise UnreadableReport(f"expected an object with `{name}`")
    value = data.get(name)
    if value is None and default is not ...:
        return default
    if kind is float and type(value) is int:  # as other tools write a whole one
        return float(value)
    if type(value) is not kind:
        raise UnreadableReport(f"`{name}` should be of type {kind.__name__}")
    return value


def list_field(data: Any, name: str, kind: type) -> tuple[Any, ...]:
    return tuple(field({name: member}, name, kind) for member in field(data, name, list, []))


def as_place(sources: Any, found: Any) -> Place:
    file, line = field(found, "file", str), field(found, "line", int)
    return Place(file, line, field(sources, f"{file}:{line}", str, ""))


def place_field(sources: Any, holder: Any, name: str) -> Place | None:
    found = field(holder, name, dict, None)
    return None if found is None else as_place(sources, found)
