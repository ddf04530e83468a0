"""Reports as JSON, schema 1."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from .json_fields import UnreadableReport as UnreadableReport
from .json_fields import as_place, field, list_field, place_field, place_to_json
from .kinds import SEVERITIES
from .memory import CATEGORIES, HostMemory, HostPeak, ModuleShare, NodePeak, Peak, Sample, Share
from .record import Culprit, Finding, Related, Report, Usage, World
from .time_json import step_from_json, step_to_json

SCHEMA = 1
_FLAGS = ("stopped", "caught", "known")  # written only where true


def finding_to_json(finding: Finding) -> dict[str, Any]:
    data = {name: value for name, value in vars(finding).items() if value or name not in _FLAGS}
    data["location"] = place_to_json(finding.location)
    if culprit := finding.culprit:
        born, root = place_to_json(culprit.born), place_to_json(culprit.root)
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
        "stopped_at": place_to_json(peak.stopped_at),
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
        "location": place_to_json(peak.location),
        "categories": dict(zip(CATEGORIES, peak.by_category, strict=True)),
        "lines": [
            {
                "location": place_to_json(place),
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
    return {**peak._asdict(), "location": place_to_json(place), "sources": sources}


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
        "time": list(map(step_to_json, report.times)),
        "world": report.world and vars(report.world),
    }
    return {
        "schema": SCHEMA,
        "findings": list(map(finding_to_json, report.findings)),
        **{name: value for name, value in optional.items() if value},
    }


def dumps(report: Report) -> str:
    return json.dumps(report_to_json(report), indent=2) + "\n"


def _sample_from_json(text: str) -> Sample:
    if not re.fullmatch(rf"[0-9]{{1,20}}( [0-9]{{1,20}}){{{len(CATEGORIES) + 1}}}", text):
        raise UnreadableReport(f"a `timeline` entry should be {len(CATEGORIES) + 2} whole numbers")
    time, reserved, *sizes = map(int, text.split())
    return Sample(time, reserved, tuple(sizes))


def _by_category(data: Any) -> tuple[int, ...]:
    return tuple(field(field(data, "categories", dict), name, int) for name in CATEGORIES)


def host_peak_from_json(data: Any) -> HostPeak:
    sizes = field(data, "pageable", int), field(data, "pinned", int)
    place = place_field(field(data, "sources", dict, {}), data, "location")
    return HostPeak(field(data, "rank", int, None), *sizes, place)


def peak_from_json(data: Any) -> Peak:
    place = functools.partial(place_field, field(data, "sources", dict, {}))
    verdicts = field(data, "gpus", dict)
    return Peak(
        device=field(data, "device", str),
        rank=field(data, "rank", int, None),
        gpu=field(data, "gpu", str),
        reserved=field(data, "reserved", int),
        by_category=_by_category(data),
        location=place(data, "location"),
        shares=tuple(
            Share(
                place(each, "location"),
                field(each, "category", str),
                field(each, "bytes", int),
                field(each, "blocks", int),
            )
            for each in list_field(data, "lines", dict)
        ),
        verdicts=tuple((name, field(verdicts, name, str)) for name in verdicts),
        timeline=tuple(map(_sample_from_json, list_field(data, "timeline", str))),
        is_partial=field(data, "partial", bool, False),
        doubts=list_field(data, "doubts", str),
        stopped_at=place(data, "stopped_at"),
        modules=tuple(
            ModuleShare(field(each, "name", str), field(each, "copies", int), _by_category(each))
            for each in list_field(data, "modules", dict)
        ),
        nccl=field(data, "nccl_estimate", int, 0),
    )


def finding_from_json(data: Any) -> Finding:
    sources = field(data, "sources", dict, {})
    place = functools.partial(place_field, sources)
    if field(data, "severity", str) not in SEVERITIES:
        raise UnreadableReport(f"`severity` should be one of {', '.join(SEVERITIES)}")
    culprit = field(data, "culprit", dict, None)
    return Finding(
        kind=field(data, "kind", str),
        severity=data["severity"],
        message=field(data, "message", str),
        op=field(data, "op", str, None),
        count=field(data, "count", int, 1),
        location=place(data, "location"),
        hint=field(data, "hint", str, None),
        culprit=Culprit(
            argument=field(culprit, "argument", str, None),
            device=field(culprit, "device", str),
            name=field(culprit, "name", str, None),
            description=field(culprit, "description", str, ""),
            born=place(culprit, "born"),
            root=place(culprit, "root"),
        )
        if culprit
        else None,
        ranks=list_field(data, "ranks", int),
        tests=list_field(data, "tests", str),
        related=tuple(
            Related(field(each, "role", str), as_place(sources, each))
            for each in list_field(data, "related", dict)
        ),
        **{flag: field(data, flag, bool, False) for flag in _FLAGS},
    )


def report_from_json(data: Any) -> Report:
    schema = field(data, "schema", int)
    if schema != SCHEMA:
        raise UnreadableReport(
            f"it has schema {schema}, and this version reads schema {SCHEMA}; "
            "upgrade torch-devcheck"
        )
    checked, world = field(data, "checked", dict, {}), field(data, "world", dict, None)
    return Report(
        tuple(map(finding_from_json, field(data, "findings", list))),
        field(data, "stopped_early", bool, False),
        Usage(*(field(checked, name, int, 0) for name in vars(Usage()))),
        list_field(data, "lost", str),
        list_field(data, "notices", str),
        tuple(map(finding_from_json, list_field(data, "gone", dict))),
        field(data, "program", str, None),
        tuple(map(peak_from_json, list_field(data, "memory", dict))),
        field(data, "status", int, 0),
        HostMemory(
            tuple(map(host_peak_from_json, list_field(data, "host_memory", dict))),
            tuple(
                NodePeak(*(field(each, name, int) for name in NodePeak._fields))
                for each in list_field(data, "node_memory", dict)
            ),
        ),
        World(field(world, "size", int), list_field(world, "played", int)) if world else None,
        tuple(map(step_from_json, list_field(data, "time", dict))),
    )


def read(path: Path) -> Report:
    """Raises UnreadableReport, with a message that names the file."""
    try:
        return report_from_json(json.loads(path.read_bytes()))
    except OSError as error:
        raise UnreadableReport(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableReport(f"cannot read {path} as a report: {error}") from error
