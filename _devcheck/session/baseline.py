"""Findings that an earlier report has, and that therefore do not fail a run."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from _devcheck.findings import json_format
from _devcheck.findings.fingerprint import line_of, signature
from _devcheck.findings.record import Finding, Report, fold

from .coverage import unchecked
from .values import SettingError


def _is_same_file(one: Finding, other: Finding) -> bool:
    """Paths start from the folder in which each run did, so one may be the other's tail."""
    paths = [each.location.path if each.location else "" for each in (one, other)]
    shorter, longer = sorted((os.sep + path.lstrip(os.sep) for path in paths), key=len)
    return longer.endswith(shorter)


def _pair_up(found: Sequence[Finding], entries: Sequence[Finding]) -> dict[int, int]:
    """Among findings that read the same, the entry that each one uses up, both by their ids."""
    pairs: dict[int, int] = {}
    unused = collections.defaultdict(list)
    for entry in sorted(entries, key=line_of, reverse=True):
        unused[entry.location].append(entry)
    for finding in found:  # first those that have not moved
        if unused[finding.location]:
            pairs[id(finding)] = id(unused[finding.location].pop())
    rest = [entry for group in unused.values() for entry in group]
    for finding in sorted(found, key=line_of):
        if id(finding) not in pairs:
            fitting = (n for n in reversed(range(len(rest))) if _is_same_file(finding, rest[n]))
            if (number := next(fitting, None)) is not None:
                pairs[id(finding)] = id(rest.pop(number))
    return pairs


def _by_signature(findings: Sequence[Finding]) -> dict[object, list[Finding]]:
    groups: dict[object, list[Finding]] = collections.defaultdict(list)
    for finding in findings:
        groups[signature(finding)].append(finding)
    return groups


class Baseline:
    def __init__(self, path: str) -> None:
        try:
            report = json_format.read(Path(path))
        except json_format.UnreadableReport as error:
            raise SettingError(f"baseline: {error} (a baseline is what --json writes)") from error
        # What went unchecked is said every time.
        self._entries = [each for each in report.findings if each.kind != "unchecked"]
        self._groups = _by_signature(self._entries)

    def may_know(self, finding: Finding) -> bool:
        """Whether it has such a finding; only the whole run shows whether there is one too many."""
        return any(
            _is_same_file(finding, each) for each in self._groups.get(signature(finding), ())
        )

    def apply(self, report: Report, lists_waits: bool) -> Report:
        pairs: dict[int, int] = {}
        for key, found in _by_signature(report.findings).items():
            pairs.update(_pair_up(found, self._groups.get(key, ())))
        findings = [dataclasses.replace(each, known=id(each) in pairs) for each in report.findings]
        stops = [
            unchecked(
                f"a known {each.kind} error was raised here, so what comes after it did not run",
                "fix it, or pass --keep-going, which carries on after most placement errors",
                each.location,
            )
            for each in findings
            if each.known and each.stopped
        ]
        used = set(pairs.values())
        gone = tuple(
            entry
            for entry in self._entries
            if id(entry) not in used
            and (lists_waits or (entry.kind, entry.severity) != ("host-sync", "note"))
        )
        return dataclasses.replace(report, findings=fold(findings + stops), gone=gone)
