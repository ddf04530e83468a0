"""Reports as SARIF 2.1.0, for pull-request annotations."""

import json
import os
import urllib.parse
from pathlib import Path
from typing import Any

from _devcheck import __version__

from .record import KINDS, Finding, Place, Report
from .text import printable


def _escape(text: str) -> str:
    # In SARIF's plain text, brackets make links and braces placeholders.
    for special, escaped in [("\\", "\\\\"), ("[", "\\["), ("]", "\\]"), ("{", "{{"), ("}", "}}")]:
        text = text.replace(special, escaped)
    return text


def _location(place: Place) -> dict[str, Any]:
    if os.path.isabs(place.file):
        artifact = {"uri": Path(place.file).as_uri()}
    else:
        artifact = {"uri": urllib.parse.quote(os.fsencode(place.file)), "uriBaseId": "%SRCROOT%"}
    region = {"startLine": max(place.line, 1)}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _result(finding: Finding) -> dict[str, Any]:
    sentences, related = [finding.message], []
    if culprit := finding.culprit:
        subject = culprit.name or culprit.argument or "The tensor"
        for place, role in [(culprit.born, "was made"), (culprit.root, "inherited its device")]:
            if place:
                sentences.append(f"{subject} {role} at {place}")
                message = {"text": _escape(printable(f"{subject} {role} here"))}
                related.append({**_location(place), "message": message})
    if finding.hint:
        sentences.append(f"Hint: {finding.hint}")
    return {
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": {"text": _escape(printable(". ".join(sentences)))},
        "locations": [_location(finding.location)] if finding.location else [],
        "relatedLocations": related,
        "occurrenceCount": max(finding.count, 1),
    }


def dumps(report: Report) -> str:
    rules = [
        {"id": kind, "shortDescription": {"text": text}, "defaultConfiguration": {"level": level}}
        for kind, (level, text) in KINDS.items()
    ]
    run = {
        "tool": {"driver": {"name": "devcheck", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not report.stopped_early}],
        "results": [_result(finding) for finding in report.findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
