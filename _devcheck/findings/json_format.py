"""Reports as JSON, schema 1."""

import json
from pathlib import Path
from typing import Any

from .record import SEVERITIES, Culprit, Finding, Place, Report

SCHEMA = 1


class UnreadableReport(ValueError):
    pass


def _place_to_json(place: Place | None) -> dict[str, Any] | None:
    return place and {"file": place.file, "line": place.line}  # type: ignore[return-value]


def _finding_to_json(finding: Finding) -> dict[str, Any]:
    culprit, places = finding.culprit, [finding.location]
    data = {**vars(finding), "location": _place_to_json(finding.location)}
    if culprit:
        places += [culprit.born, culprit.root]
        born, root = _place_to_json(culprit.born), _place_to_json(culprit.root)
        data["culprit"] = {**vars(culprit), "born": born, "root": root}
    # The lines travel with the report, which may be rendered where the files are not.
    data["sources"] = {str(place): place.source for place in places if place and place.source}
    return data


def dumps(report: Report) -> str:
    data = {"schema": SCHEMA, "findings": [_finding_to_json(each) for each in report.findings]}
    if report.stopped_early:
        data["stopped_early"] = True
    return json.dumps(data, indent=2) + "\n"


def _field(data: Any, name: str, kind: type, default: Any = ...) -> Any:
    if not isinstance(data, dict):
        raise UnreadableReport(f"expected an object with `{name}`")
    value = data.get(name)
    if value is None and default is not ...:
        return default
    if type(value) is not kind:
        raise UnreadableReport(f"`{name}` should be of type {kind.__name__}")
    return value


def _list_field(data: Any, name: str, kind: type) -> tuple[Any, ...]:
    return tuple(_field({name: member}, name, kind) for member in _field(data, name, list, []))


def _finding_from_json(data: Any) -> Finding:
    sources = _field(data, "sources", dict, {})

    def place(holder: Any, name: str) -> Place | None:
        if (found := _field(holder, name, dict, None)) is None:
            return None
        file, line = _field(found, "file", str), _field(found, "line", int)
        return Place(file, line, _field(sources, f"{file}:{line}", str, ""))

    if _field(data, "severity", str) not in SEVERITIES:
        raise UnreadableReport(f"`severity` should be one of {', '.join(SEVERITIES)}")
    culprit = _field(data, "culprit", dict, None)
    return Finding(
        kind=_field(data, "kind", str),
        severity=data["severity"],
        message=_field(data, "message", str),
        op=_field(data, "op", str, None),
        count=_field(data, "count", int, 1),
        location=place(data, "location"),
        hint=_field(data, "hint", str, None),
        culprit=Culprit(
            argument=_field(culprit, "argument", str, None),
            device=_field(culprit, "device", str),
            name=_field(culprit, "name", str, None),
            description=_field(culprit, "description", str, ""),
            born=place(culprit, "born"),
            root=place(culprit, "root"),
        )
        if culprit
        else None,
        ranks=_list_field(data, "ranks", int),
        tests=_list_field(data, "tests", str),
    )


def read(path: Path) -> Report:
    """Raises UnreadableReport, with a message that names the file."""
    try:
        data = json.loads(path.read_bytes())
        schema = _field(data, "schema", int)
        if schema != SCHEMA:
            raise UnreadableReport(
                f"it has schema {schema}, and this version reads schema {SCHEMA}; "
                "upgrade torch-devcheck"
            )
        findings = tuple(map(_finding_from_json, _field(data, "findings", list)))
        return Report(findings, _field(data, "stopped_early", bool, False))
    except OSError as error:
        raise UnreadableReport(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableReport(f"cannot read {path} as a report: {error}") from error
