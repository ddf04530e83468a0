"""Findings as text for a terminal."""

import collections
import os
import unicodedata
from typing import TextIO

from .kinds import SEVERITIES
from .memory import CATEGORIES, FITS, TIGHT, TOO_SMALL, UNKNOWN, Peak, format_size
from .record import Culprit, Finding, Place, Report, Usage

_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36", "hint": "1;32", "source": "2"}
_MAX_SOURCE = 160
_LINES_OF_A_PEAK = 6
_PARTIAL = "only a part of the job ran, so it may need more"

_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """`text` with every character that could steer a terminal written as an escape."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or character in _BIDI_CONTROLS
        else character
        for character in text
    )


def wants_colour(stream: TextIO | None) -> bool:
    return (
        bool(stream and stream.isatty())
        and not os.environ.get("NO_COLOR")
        and os.environ.get("TERM") != "dumb"
    )


def _paint(text: str, role: str, colour: bool) -> str:
    return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if colour else text


def _quote(place: Place | None, colour: bool) -> list[str]:
    if place is None or not place.source:
        return []
    source = place.source[:_MAX_SOURCE] + "..." * (len(place.source) > _MAX_SOURCE)
    return ["    " + _paint(printable(source), "source", colour)]


def _describe_culprit(culprit: Culprit, location: Place | None, colour: bool) -> list[str]:
    subject = f"`{culprit.argument}`" if culprit.argument else "the tensor"
    name = culprit.name if culprit.name != culprit.argument else None
    made = f"made at {culprit.born}" if culprit.born else "made outside user code"
    facts = ", ".join(fact for fact in (name, culprit.description, made) if fact)
    lines = [printable(f"  {subject} is {facts}")]
    if culprit.born != location:
        lines += _quote(culprit.born, colour)
    if culprit.root:
        lines.append(
            printable(f"  it inherited {culprit.device} from a tensor made at {culprit.root}")
        )
        lines += _quote(culprit.root, colour)
    return lines


def render_finding(finding: Finding, colour: bool = False) -> str:
    place = f" {finding.location}:" if finding.location else ""
    details = [f"{finding.count} times"] * (finding.count > 1)
    if finding.ranks:
        details.append(f"rank{'s' * (len(finding.ranks) > 1)} {', '.join(map(str, finding.ranks))}")
    suffix = f" ({'; '.join(details)})" if details else ""
    label = _paint(printable(f"{finding.severity}[{finding.kind}]"), finding.severity, colour)
    lines = [label + printable(f"{place} {finding.message}{suffix}")]
    lines += _quote(finding.location, colour)
    if finding.culprit:
        lines += _describe_culprit(finding.culprit, finding.location, colour)
    quoted = {finding.location, finding.culprit and finding.culprit.born}
    for related in finding.related:
        lines.append(printable(f"  {related.role}: {related.place}"))
        if related.place not in quoted:
            quoted.add(related.place)
            lines += _quote(related.place, colour)
    if finding.caught:
        lines.append("  the program caught this error, and failed later")
    if finding.hint:
        lines.append(f"  {_paint('hint:', 'hint', colour)} {printable(finding.hint)}")
    return "\n".join(lines)


def describe_fit(peak: Peak) -> list[str]:
    headings = {
        FITS: "fits",
        TIGHT: "may fit, if the cache is not fragmented",
        TOO_SMALL: "does not fit",
        UNKNOWN: "unknown",
    }
    lists = [
        f"{words}: {', '.join(peak.gpus(key))}" for key, words in headings.items() if peak.gpus(key)
    ]
    sentences = [*[_PARTIAL] * peak.is_partial, *lists, *peak.doubts]
    if place := peak.stopped_at:
        source = f": {place.source[:_MAX_SOURCE]}" if place.source else ""
        sentences.append(f"nothing was seen after --steps stopped the run, at {place}{source}")
    return sentences


def _render_peak(peak: Peak, same: Peak, colour: bool) -> str:
    sizes = f"{format_size(peak.allocated)} allocated, {format_size(peak.reserved)} reserved"
    place = f", at {peak.location}" if peak.location else ""
    lines = [_paint("memory", "note", colour) + printable(f" {peak.title}: peak {sizes}{place}")]
    if same is not peak:
        return lines[0] + printable(f", as on {same.title}")
    lines += _quote(peak.location, colour)
    for name, size in zip(CATEGORIES, peak.by_category, strict=True):
        lines.append(f"  {name:<16}{format_size(size):>11}{size / max(1, peak.allocated):>6.0%}")
    lines.append("  the largest, by the line that made them:")
    for made, category, size, _ in peak.shares[:_LINES_OF_A_PEAK]:
        source = f"  {made.source[: _MAX_SOURCE // 2]}".rstrip() if made else ""
        row = printable(f"  {format_size(size):>12}  {category:<16} {made or 'outside your code'}")
        lines.append(row + _paint(printable(source), "source", colour))
    lines += [printable(f"  {line}") for line in describe_fit(peak)]
    return "\n".join(lines)


def render_memory(report: Report, colour: bool = False) -> list[str]:
    """Ranks often hold the same, which is then spelt out once."""
    firsts: dict[object, Peak] = {}
    return [
        _render_peak(peak, firsts.setdefault((peak.shares, *describe_fit(peak)), peak), colour)
        for peak in report.memory
    ]


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def _describe_usage(usage: Usage) -> str:
    text = f"checked {_counted(usage.ops, 'op')} on {_counted(usage.devices, 'simulated GPU')}"
    return text + f" in {usage.processes} processes" * (usage.processes > 1)


def summarize(report: Report) -> str:
    counts = collections.Counter(finding.severity for finding in report.new)
    known = len(report.findings) - counts.total()
    found = ", ".join(_counted(counts[name], name) for name in SEVERITIES if counts[name])
    parts = [found or ("no new findings" if known else "no findings")]
    if report.status and not report.errors:
        how = f"with status {report.status}" if report.status > 0 else f"of signal {-report.status}"
        failure = f"the program {'failed' if report.status > 0 else 'died'} {how}"
        parts = [f"{failure}, for no reason that devcheck has found", *[found] * bool(found)]
    if known:
        parts.append(f"{known} known from the baseline")
    if report.lost:
        parts.append("findings may have been lost, so the run fails")
    elif report.stopped_early:
        parts.append("the run stopped early, so there may be more")
    elif report.checked.ops and not report.errors:
        parts.append(_describe_usage(report.checked))
    return f"devcheck: {'; '.join(parts)}"


def render_remarks(report: Report) -> list[str]:
    """The lines between the findings and the summary."""
    lines = []
    if report.gone:
        lines.append("devcheck: in the baseline, but not in this run:")
    for finding in report.gone:
        place = f" {finding.location}:" if finding.location else ""
        lines.append(f"  [{finding.kind}]{place} {finding.message}")
    lines += [f"devcheck: {remark}" for remark in (*report.notices, *report.lost)]
    return list(map(printable, lines))


def render_report(report: Report, colour: bool = False) -> str:
    blocks = [render_finding(finding, colour) for finding in report.new]
    blocks += render_memory(report, colour)
    return "\n\n".join([*blocks, "\n".join([*render_remarks(report), summarize(report)])])
