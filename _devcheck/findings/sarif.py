"""Reports as SARIF 2.1.0, for pull-request annotations."""

import json
import os
import urllib.parse
from pathlib import Path
from typing import Any

from _devcheck import __version__

from . import explanation
from .fingerprint import fingerprints
from .kinds import KINDS
from .record import Finding, Place, Related, Report
from .terminal import printable


def _escape(text: str) -> str:
    # In SARIF's plain text, brackets make links and braces placeholders.
    for special, escaped in [("\\", "\\\\"), ("[", "\\["), ("]", "\\]"), ("{", "{{"), ("}", "}}")]:
        text = text.replace(special, escaped)
    return text


def _location(place: Place) -> dict[str, Any]:
    if os.path.isabs(place.path):
        artifact = {"uri": Path(place.path).as_uri()}
    else:
        artifact = {"uri": urllib.parse.quote(os.fsencode(place.path)), "uriBaseId": "%SRCROOT%"}
    region = {"startLine": max(place.line, 1)}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _message(text: str) -> dict[str, str]:
    return {"text": _escape(printable(text))}


def _anchor(finding: Finding, report: Report) -> Place:
    """Code scanning drops a result without a location, so the nearest thing stands in."""
    files = (*(test.partition("::")[0] for test in finding.tests), report.program, ".")
    return next(iter(finding.places), None) or Place(next(filter(None, files)), 1)


def _result(finding: Finding, report: Report, fingerprint: str) -> dict[str, Any]:
    sentences, related = [finding.message], []
    if culprit := finding.culprit:
        subject = culprit.name or culprit.argument or "The tensor"
        for place, role in [(culprit.born, "was made"), (culprit.root, "inherited its device")]:
            if place:
                sentences.append(f"{subject} {role} at {place}")
                related.append(Related(f"{subject} {role} here", place))
    if finding.caught:
        sentences.append("The program caught this error, and failed later")
    if finding.hint:
        sentences.append(f"Hint: {finding.hint}")
    locations = [
        {**_location(each.place), "message": _message(each.role)}
        for each in (*related, *finding.related)
    ]
    accepted = {"suppressions": [{"kind": "external", "justification": "in the baseline"}]}
    return {
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": _message(". ".join(sentences)),
        "locations": [_location(_anchor(finding, report))],
        # The schema forbids repeats.
        "relatedLocations": list({json.dumps(each): each for each in locations}.values()),
        "partialFingerprints": {"devcheck/v1": fingerprint},
        "occurrenceCount": max(finding.count, 1),
        **(accepted if finding.known else {}),
    }


def dumps(report: Report) -> str:
    rules = [
        {
            "id": name,
            "shortDescription": {"text": kind.description},
            "fullDescription": {"text": f"{kind.description} {kind.fix}"},
            "help": {
                "text": _escape(explanation.as_text(name)),
                "markdown": explanation.as_markdown(name).replace("{", "{{").replace("}", "}}"),
            },
            "defaultConfiguration": {"level": kind.severity},
        }
        for name, kind in KINDS.items()
    ]
    invocation = {
        "executionSuccessful": not (report.stopped_early or report.lost),
        "toolExecutionNotifications": [
            {"level": level, "message": _message(remark)}
            for level, remarks in [("error", report.lost), ("warning", report.notices)]
            for remark in remarks
        ],
    }
    pairs = zip(report.findings, fingerprints(report.findings), strict=True)
    run = {
        "tool": {"driver": {"name": "devcheck", "version": __version__, "rules": rules}},
        "invocations": [invocation],
        "results": [_result(finding, report, fingerprint) for finding, fingerprint in pairs],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
