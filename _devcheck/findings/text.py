"""Findings as text for a terminal."""

import collections

from _devcheck.support.mirroring import list_ranks

from .kinds import SEVERITIES
from .memory_text import render_memory
from .record import Culprit, Finding, Place, Report, Usage
from .terminal import paint, printable, quote
from .time_text import render_times


def _describe_culprit(culprit: Culprit, location: Place | None, colour: bool) -> list[str]:
    subject = f"`{culprit.argument}`" if culprit.argument else "the tensor"
    name = culprit.name if culprit.name != culprit.argument else None
    made = f"made at {culprit.born}" if culprit.born else "made outside user code"
    facts = ", ".join(fact for fact in (name, culprit.description, made) if fact)
    lines = [printable(f"  {subject} is {facts}")]
    if culprit.born != location:
        lines += quote(culprit.born, colour)
    if culprit.root:
        lines.append(
            printable(f"  it inherited {culprit.device} from a tensor made at {culprit.root}")
        )
        lines += quote(culprit.root, colour)
    return lines


def render_finding(finding: Finding, colour: bool = False) -> str:
    place = f" {finding.location}:" if finding.location else ""
    details = [f"{finding.count} times"] * (finding.count > 1)
    if finding.ranks:
        details.append(f"rank{'s' * (len(finding.ranks) > 1)} {', '.join(map(str, finding.ranks))}")
    suffix = f" ({'; '.join(details)})" if details else ""
    label = paint(printable(f"{finding.severity}[{finding.kind}]"), finding.severity, colour)
    lines = [label + printable(f"{place} {finding.message}{suffix}")]
    lines += quote(finding.location, colour)
    if finding.culprit:
        lines += _describe_culprit(finding.culprit, finding.location, colour)
    quoted = {finding.location, finding.culprit and finding.culprit.born}
    for related in finding.related:
        lines.append(printable(f"  {related.role}: {related.place}"))
        if related.place not in quoted:
            quoted.add(related.place)
            lines += quote(related.place, colour)
    if finding.caught:
        lines.append("  the program caught this error, and failed later")
    if finding.hint:
        lines.append(f"  {paint('hint:', 'hint', colour)} {printable(finding.hint)}")
    return "\n".join(lines)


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
    if world := report.world:
        ranks = list_ranks(world.played)
        parts.append(f"played {len(world.played)} of {_counted(world.size, 'rank')} ({ranks})")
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
    blocks += render_memory(report, colour) + render_times(report, colour)
    return "\n\n".join([*blocks, "\n".join([*render_remarks(report), summarize(report)])])
