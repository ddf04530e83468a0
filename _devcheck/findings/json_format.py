"""Reports as JSON, schema 1."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from .kinds import SEVERITIES
from .memory import CATEGORIES, HostMemory, HostPeak, ModuleShare, NodePeak, Peak, Sample, Share
from .record import Culprit, Finding, Place, Related, Report, Usage, World

SCHEMA = 1
_FLAGS = ("stopped", "caught", "known")  # written only where true


class UnreadableReport(ValueError):
    pass


def _place_to_json(place: Place | None) -> dict[str, Any] | None:
    return place and {"file": place.file, "line": place.line}  # type: ignore[return-value]


def finding_to_json(finding: Finding) -> dict[str, Any]:
    data = {name: value for name, value in vars(finding).items() if value or name not in _FLAGS}
    data["location"] = _place_to_json(finding.location)
    if culprit := finding.culprit:
        born, root = _place_to_json(culprit.born), _place_to_json(culprit.root)
        data["culprit"] = {**vars(culprit), "born": born, "root": root}
    data["related"] = [
        {"role": each.role, "file": each.place.file, "line": each.place.line}
        for each in finding.related
    ]
    # The lines travel with the report, which may be rendered where the files are not.
    data["sources"] = {str(place): place.source for place in finding.places if place.source}
    return data


def peak_to_json(peak: Peak) -> dict[str, Any]:
    places = filter(None, [peak.location, peak.stopped_at, *(it.place for it in peak.shares)])
    optional = {
        "doubts": peak.doubts,
        "stopped_at": _place_to_json(peak.stopped_at),
        "modules": [
            {
                "name": name,
                "copies": copies,
                "bytes": sum(sizes),
                "categories": dict(zip(CATEGORIES, sizes, strict=True)),
            }
            for name, copies, sizes in peak.modules
        ],
        "nccl_estimate": peak.nccl,
    }
    return {
        "device": peak.device,
        "rank": peak.rank,
        "gpu": peak.gpu,
        "allocated": peak.allocated,
        "reserved": peak.reserved,
        "partial": peak.is_partial,
        "location": _place_to_json(peak.location),
        "categories": dict(zip(CATEGORIES, peak.by_category, strict=True)),
        "lines": [
            {
                "location": _place_to_json(place),
                "category": category,
                "bytes": size,
                "blocks": count,
            }
            for place, category, size, count in peak.shares
        ],
        "gpus": dict(peak.verdicts),
        **{name: value for name, value in optional.items() if value},
        # Text, which stays on one line where the report is indented.
        "timeline": [
            " ".join(map(str, [time, held, *sizes])) for time, held, sizes in peak.timeline
        ],
        "sources": {str(place): place.source for place in places if place.source},
    }


def host_peak_to_json(peak: HostPeak) -> dict[str, Any]:
    place = peak.location
    sources = {str(place): place.source} if place and place.source else {}
    return {**peak._asdict(), "location": _place_to_json(place), "sources": sources}


def report_to_json(report: Report) -> dict[str, Any]:
    optional = {
        "stopped_early": report.stopped_early,
        "checked": report.checked.processes and vars(report.checked),
        "lost": report.lost,
        "notices": report.notices,
        "gone": list(map(finding_to_json, report.gone)),
        "program": report.program,
        "status": report.status,
        "memory": list(map(peak_to_json, report.memory)),
        "host_memory": list(map(host_peak_to_json, report.host.processes)),
        "node_memory": [node._asdict() for node in report.host.nodes],
        "world": report.world and vars(report.world),
    }
    return {
        "schema": SCHEMA,
        "findings": list(map(finding_to_json, report.findings)),
        **{name: value for name, value in optional.items() if value},
    }


def dumps(report: Report) -> str:
    return json.dumps(report_to_json(report), indent=2) + "\n"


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


def _as_place(sources: Any, found: Any) -> Place:
    file, line = _field(found, "file", str), _field(found, "line", int)
    return Place(file, line, _field(sources, f"{file}:{line}", str, ""))


def _place_field(sources: Any, holder: Any, name: str) -> Place | None:
    found = _field(holder, name, dict, None)
    return None if found is None else _as_place(sources, found)


def _sample_from_json(text: str) -> Sample:
    if not re.fullmatch(rf"[0-9]{{1,20}}( [0-9]{{1,20}}){{{len(CATEGORIES) + 1}}}", text):
        raise UnreadableReport(f"a `timeline` entry should be {len(CATEGORIES) + 2} whole numbers")
    time, reserved, *sizes = map(int, text.split())
    return Sample(time, reserved, tuple(sizes))


def _by_category(data: Any) -> tuple[int, ...]:
    return tuple(_field(_field(data, "categories", dict), name, int) for name in CATEGORIES)


def host_peak_from_json(data: Any) -> HostPeak:
    sizes = _field(data, "pageable", int), _field(data, "pinned", int)
    place = _place_field(_field(data, "sources", dict, {}), data, "location")
    return HostPeak(_field(data, "rank", int, None), *sizes, place)


def peak_from_json(data: Any) -> Peak:
    place = functools.partial(_place_field, _field(data, "sources", dict, {}))
    verdicts = _field(data, "gpus", dict)
    return Peak(
        device=_field(data, "device", str),
        rank=_field(data, "rank", int, None),
        gpu=_field(data, "gpu", str),
        reserved=_field(data, "reserved", int),
        by_category=_by_category(data),
        location=place(data, "location"),
        shares=tuple(
            Share(
                place(each, "location"),
                _field(each, "category", str),
                _field(each, "bytes", int),
                _field(each, "blocks", int),
            )
            for each in _list_field(data, "lines", dict)
        ),
        verdicts=tuple((name, _field(verdicts, name, str)) for name in verdicts),
        timeline=tuple(map(_sample_from_json, _list_field(data, "timeline", str))),
        is_partial=_field(data, "partial", bool, False),
        doubts=_list_field(data, "doubts", str),
        stopped_at=place(data, "stopped_at"),
        modules=tuple(
            ModuleShare(_field(each, "name", str), _field(each, "copies", int), _by_category(each))
            for each in _list_field(data, "modules", dict)
        ),
        nccl=_field(data, "nccl_estimate", int, 0),
    )


def finding_from_json(data: Any) -> Finding:
    sources = _field(data, "sources", dict, {})
    place = functools.partial(_place_field, sources)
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
        related=tuple(
            Related(_field(each, "role", str), _as_place(sources, each))
            for each in _list_field(data, "related", dict)
        ),
        **{flag: _field(data, flag, bool, False) for flag in _FLAGS},
    )


def report_from_json(data: Any) -> Report:
    schema = _field(data, "schema", int)
    if schema != SCHEMA:
        raise UnreadableReport(
            f"it has schema {schema}, and this version reads schema {SCHEMA}; "
            "upgrade torch-devcheck"
        )
    checked, world = _field(data, "checked", dict, {}), _field(data, "world", dict, None)
    return Report(
        tuple(map(finding_from_json, _field(data, "findings", list))),
        _field(data, "stopped_early", bool, False),
        Usage(*(_field(checked, name, int, 0) for name in vars(Usage()))),
        _list_field(data, "lost", str),
        _list_field(data, "notices", str),
        tuple(map(finding_from_json, _list_field(data, "gone", dict))),
        _field(data, "program", str, None),
        tuple(map(peak_from_json, _list_field(data, "memory", dict))),
        _field(data, "status", int, 0),
        HostMemory(
            tuple(map(host_peak_from_json, _list_field(data, "host_memory", dict))),
            tuple(
                NodePeak(*(_field(each, name, int) for name in NodePeak._fields))
                for each in _list_field(data, "node_memory", dict)
            ),
        ),
        World(_field(world, "size", int), _list_field(world, "played", int)) if world else None,
    )


def read(path: Path) -> Report:
    """Raises UnreadableReport, with a message that names the file."""
    try:
        return report_from_json(json.loads(path.read_bytes()))
    except OSError as error:
        raise UnreadableReport(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableReport(f"cannot read {path} as a report: {error}") from error
