"""The memory and time reports as one page, with no script and nothing to fetch."""

import html
import itertools
import math
from collections.abc import Iterator, Sequence

from .memory import CATEGORIES, Peak, format_size
from .memory_text import describe_fit, describe_host, distinct_peaks, name_of
from .place import Place
from .record import Report
from .terminal import printable
from .text import render_finding
from .time import PARTS, StepTime, format_seconds
from .time_text import CAVEAT, describe_others, distinct_times, headline

# By this a later run knows the file for one that it may replace.
START = '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta name="generator" content="devcheck">'
_HEAD = """
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2rem 0 .25rem; }
p { margin: .25rem 0; overflow-wrap: anywhere; }
.aside, th { color: color-mix(in srgb, CanvasText 65%, Canvas); }
svg { width: 100%; height: auto; } svg text { fill: currentColor; font-size: 13px; }
.rule { stroke: currentColor; opacity: .15; }
.reserved { fill: none; stroke: currentColor; stroke-width: 1.5; stroke-dasharray: 5 3; }
ul { display: flex; flex-wrap: wrap; gap: .25rem 1.25rem; list-style: none; padding: 0; }
i { display: inline-block; width: .8em; height: .8em; margin-right: .4em; background: var(--c); }
i.reserved { height: 0; width: 1.4em; border-top: 2px dashed; vertical-align: middle; }
polygon { fill: var(--c); }
.c0 { --c: #0072b2; } .c1 { --c: #56b4e9; } .c2 { --c: #009e73; } .c3 { --c: #e69f00; }
.c4 { --c: #999999; }
.scrolls, pre { overflow-x: auto; } table { border-collapse: collapse; width: 100%; }
.scrolls { margin-bottom: 1rem; }
th, td { text-align: left; padding: .25rem .6rem; vertical-align: top; white-space: nowrap; }
td { border-top: 1px solid color-mix(in srgb, CanvasText 15%, Canvas); }
td:last-child { white-space: normal; overflow-wrap: anywhere; min-width: 14rem; width: 100%; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
code, pre { font-size: .85rem; } pre { white-space: pre-wrap; }
</style>"""
_KINDS_SHOWN = ("out-of-memory", "wait-in-loop", "repeated-upload", "unsynchronized-timing")
_WIDTH, _HEIGHT = 960, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 950, 22, 276


def _escaped(text: object) -> str:
    return html.escape(printable(str(text)))


def _sentence(text: str) -> str:
    return _escaped(text[0].upper() + text[1:])


def _axis_step(highest: int) -> int:
    """A power of two, so that the labels are round."""
    return 1 << max(0, math.ceil(math.log2(max(highest, 1) / 6)))


def _chart(peak: Peak) -> Iterator[str]:
    samples = peak.timeline * (2 if len(peak.timeline) == 1 else 1)
    step = _axis_step(peak.reserved)
    top = max(step, math.ceil(peak.reserved / step) * step)
    first, last = samples[0].allocations, samples[-1].allocations
    xs = [
        _LEFT + (_RIGHT - _LEFT) * (each.allocations - first) / max(1, last - first)
        for each in samples[:-1]
    ] + [_RIGHT]

    def y(size: int) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * size / top

    def points(sizes: Sequence[int]) -> list[str]:
        return [f"{x:.1f},{y(size):.1f}" for x, size in zip(xs, sizes, strict=True)]

    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Memory over time">'
    for size in range(0, top + 1, step):
        label = format_size(size).replace(".00", "") if size else "0"
        yield f'<path class="rule" d="M{_LEFT} {y(size):.1f}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(size) + 4:.1f}" text-anchor="end">{label}</text>'
    levels = [[0, *itertools.accumulate(each.by_category)] for each in samples]
    for index, name in enumerate(CATEGORIES):
        lower, upper = (points([each[at] for each in levels]) for at in (index, index + 1))
        outline = " ".join([*upper, *reversed(lower)])
        yield f'<polygon class="c{index}" points="{outline}"><title>{name}</title></polygon>'
    reserved = " ".join(points([each.reserved for each in samples]))
    yield f'<polyline class="reserved" points="{reserved}"/>'
    x, highest = max(zip(xs, (each[-1] for each in levels), strict=True), key=lambda it: it[1])
    yield f'<circle cx="{x:.1f}" cy="{y(highest):.1f}" r="4" fill="currentColor"/>'
    yield (
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_BOTTOM + 26}" text-anchor="middle">'
        f"time, in allocations: {first:,} to {last:,}. The dot is the peak.</text></svg>"
    )


def _line(place: Place | None) -> str:
    if place is None:
        return "outside your code"
    return f"{_escaped(place)} <code>{_escaped(place.source)}</code>"


def _table(peak: Peak) -> Iterator[str]:
    yield '<div class="scrolls"><table><tr><th class="number">At the peak<th class="number">Share'
    yield '<th class="number">Blocks<th>Kind<th>Made at</tr>'
    for place, category, size, blocks in peak.shares:
        colour = CATEGORIES.index(category) if category in CATEGORIES else len(CATEGORIES) - 1
        yield (
            f'<tr><td class="number">{format_size(size)}'
            f'<td class="number">{size / max(1, peak.allocated):.0%}<td class="number">{blocks:,}'
            f'<td><i class="c{colour}"></i>{_escaped(category)}<td>{_line(place)}</tr>'
        )
    yield "</table></div>"


def _modules(peak: Peak) -> Iterator[str]:
    yield '<div class="scrolls"><table><tr><th class="number">At the peak'
    yield (
        "".join(f'<th class="number">{name.capitalize()}' for name in CATEGORIES)
        + "<th>Module</tr>"
    )
    for module in peak.modules:
        sizes = (sum(module.by_category), *module.by_category)
        cells = "".join(f'<td class="number">{format_size(it) if it else ""}' for it in sizes)
        yield f"<tr>{cells}<td><code>{_escaped(name_of(module))}</code></tr>"
    yield "</table></div>"


def _section(title: str, peak: Peak, report: Report) -> Iterator[str]:
    yield f"<h2>{_escaped(title)}: {format_size(peak.allocated)} allocated, "
    yield f"{format_size(peak.reserved)} reserved</h2>"
    yield f"<p>The peak came at {_line(peak.location)}</p>"
    for sentence in describe_fit(peak, report):
        yield f"<p>{_sentence(sentence)}</p>"
    if peak.timeline:
        yield from _chart(peak)
    yield "<ul>"
    for index, (name, size) in enumerate(zip(CATEGORIES, peak.by_category, strict=True)):
        yield f'<li><i class="c{index}"></i>{name} {format_size(size)}'
    yield '<li><i class="reserved"></i>reserved</ul>'
    yield from _table(peak)
    if peak.modules:
        yield from _modules(peak)


def _time_section(title: str, time: StepTime) -> Iterator[str]:
    def cells(seconds: float) -> str:
        share = seconds / (time.seconds or 1)
        return f'<tr><td class="number">{format_seconds(seconds)}<td class="number">{share:.0%}'

    head = '<div class="scrolls"><table><tr><th class="number">Time<th class="number">Share'
    yield f"<h2>{_escaped(title)}: {_escaped(headline(time))}</h2>"
    yield f'<svg viewBox="0 0 {_WIDTH} 28" role="img" aria-label="What the time is spent on">'
    edges = [_WIDTH * it / (time.seconds or 1) for it in (0, *itertools.accumulate(time.parts))]
    for index, (left, right) in enumerate(itertools.pairwise(edges)):
        outline = f"{left:.1f},0 {right:.1f},0 {right:.1f},28 {left:.1f},28"
        name = PARTS[index]
        yield f'<polygon class="c{index}" points="{outline}"><title>{name}</title></polygon>'
    yield "</svg><ul>"
    for index, (name, seconds) in enumerate(zip(PARTS, time.parts, strict=True)):
        yield f'<li><i class="c{index}"></i>{name} {format_seconds(seconds)}'
    yield f'</ul>{head}<th class="number">Kernels<th>Line, with its backward pass</tr>'
    for place, seconds, calls in time.lines:
        yield f'{cells(seconds)}<td class="number">{calls:,}<td>{_line(place)}</tr>'
    yield "</table></div>"
    if time.modules:
        yield f"{head}<th>Module</tr>"
        yield from (
            f"{cells(it.seconds)}<td><code>{_escaped(name_of(it))}</code></tr>"
            for it in time.modules
        )
        yield "</table></div>"
    yield f'<p>{_sentence(describe_others(time))}</p><p class="aside">{_sentence(CAVEAT)}.</p>'


def dumps(report: Report) -> str:
    subject = "GPU memory and time" if report.times else "GPU memory"
    title = _escaped(f"{subject} of {report.program}" if report.program else subject)
    gpus = ", ".join(dict.fromkeys(peak.gpu for peak in report.memory)) or "GPU"
    lines = [START + _HEAD, f"<title>{title}</title>\n</head>\n<body>\n<h1>{title}</h1>"]
    remarks = [f"Predicted for a simulated {gpus}, not measured on one", *report.notices]
    lines += [f'<p class="aside">{_escaped(remark)}.</p>' for remark in remarks]
    for finding in report.findings:
        if finding.kind in _KINDS_SHOWN:
            lines.append(f"<pre>{html.escape(render_finding(finding))}</pre>")
    for name, time in distinct_times(report):
        lines += _time_section(name, time)
    for name, peak in distinct_peaks(report):
        lines += _section(name, peak, report)
    if host := [f"<p>The {_escaped(line)}</p>" for line in describe_host(report.host)]:
        lines += ["<h2>Host memory</h2>", *host]
    if not report.memory:
        lines.append("<p>No device memory was recorded.</p>")
    return "\n".join([*lines, "</body>\n</html>\n"])
