"""The memory report as text, and the sentences that its web page shares."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from _devcheck.support.mirroring import list_ranks

from .memory import (
    CATEGORIES,
    FITS,
    TIGHT,
    TOO_SMALL,
    UNKNOWN,
    HostMemory,
    HostPeak,
    ModuleShare,
    NodePeak,
    Peak,
    format_size,
)
from .record import Report
from .terminal import MAX_SOURCE, paint, printable, quote
from .time import ModuleTime, StepTime

T = TypeVar("T")
_LINES_OF_A_PEAK = 6
_LEAST_ON_THE_HOST = 1 << 20
_PARTIAL = "only a part of the job ran, so it may need more"


def grouped(members: Iterable[T], figures: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for each in members:
        groups.setdefault(figures(each), []).append(each)
    return list(groups.values())


def _numbered(noun: str, numbers: Iterable[int]) -> str:
    text = list_ranks(numbers)
    return f"{noun}{'s' * (not text.isdecimal())} {text}"


def title_of(same: Sequence[Peak] | Sequence[StepTime]) -> str:
    ranks = [each.rank for each in same if each.rank is not None]
    if len(set(ranks)) == len(same) > 1:
        return f"each GPU of {_numbered('rank', ranks)}"
    return ", ".join(dict.fromkeys(each.title for each in same))


def distinct_peaks(report: Report) -> Iterator[tuple[str, Peak]]:
    """Each with the title of all the devices that have its figures."""

    def figures(peak: Peak) -> Hashable:
        return peak.by_category, peak.reserved, peak.shares, *describe_fit(peak, report)

    for same in grouped(report.memory, figures):
        yield title_of(same), same[0]


def describe_fit(peak: Peak, report: Report) -> list[str]:
    headings = {
        FITS: "fits",
        TIGHT: "may fit, if the cache is not fragmented",
        TOO_SMALL: "does not fit",
        UNKNOWN: "unknown",
    }
    sentences = [f"NCCL takes {format_size(peak.nccl)} more, by an estimate"] * bool(peak.nccl)
    sentences += [_PARTIAL] * peak.is_partial
    sentences += [
        f"{words}: {', '.join(peak.gpus(key))}" for key, words in headings.items() if peak.gpus(key)
    ]
    sentences += peak.doubts
    if report.world and len(report.world.played) < report.world.size and peak.gpus(FITS):
        sentences.append("that covers only ranks like those that were played")
    if place := peak.stopped_at:
        source = f": {place.source[:MAX_SOURCE]}" if place.source else ""
        sentences.append(f"nothing was seen after --steps stopped the run, at {place}{source}")
    return sentences


def name_of(module: ModuleShare | ModuleTime) -> str:
    return (module.name or "outside any module") + f" ({module.copies} of them)" * (
        module.copies > 1
    )


def main_category(module: ModuleShare) -> str:
    size, name = max(zip(module.by_category, CATEGORIES, strict=True))
    return (
        name if size == sum(module.by_category) else f"{size / sum(module.by_category):.0%} {name}"
    )


def _sizes(peak: HostPeak | NodePeak) -> str:
    return f"{format_size(peak.pageable)} pageable, {format_size(peak.pinned)} pinned"


def describe_host(host: HostMemory) -> Iterator[str]:
    """Nothing for a program that keeps next to nothing there."""
    if all(peak.total < _LEAST_ON_THE_HOST for peak in host.processes):
        return
    for same in grouped(host.processes, lambda peak: (_sizes(peak), peak.location)):
        ranks = [peak.rank for peak in same if peak.rank is not None]
        who = f" of {'each of ' * (len(ranks) > 1)}{_numbered('rank', ranks)}" * bool(ranks)
        place = f", at {same[0].location}" if same[0].location else ""
        yield f"tensors{who}: peak {_sizes(same[0])}{place}"
    for nodes in grouped(host.nodes, lambda node: (node.ranks, _sizes(node))):
        who = f"{'each of ' * (len(nodes) > 1)}{_numbered('node', (it.node for it in nodes))}"
        yield f"tensors of {who}, with {nodes[0].ranks} ranks: up to {_sizes(nodes[0])}"


def _render_peak(title: str, peak: Peak, sentences: Sequence[str], colour: bool) -> str:
    sizes = f"{format_size(peak.allocated)} allocated, {format_size(peak.reserved)} reserved"
    place = f", at {peak.location}" if peak.location else ""
    lines = [paint("memory", "note", colour) + printable(f" {title}: peak {sizes}{place}")]
    lines += quote(peak.location, colour)
    for name, size in zip(CATEGORIES, peak.by_category, strict=True):
        lines.append(f"  {name:<16}{format_size(size):>11}{size / max(1, peak.allocated):>6.0%}")
    lines.append("  the largest, by the line that made them:")
    for made, category, size, _ in peak.shares[:_LINES_OF_A_PEAK]:
        source = f"  {made.source[: MAX_SOURCE // 2]}".rstrip() if made else ""
        row = printable(f"  {format_size(size):>12}  {category:<16} {made or 'outside your code'}")
        lines.append(row + paint(printable(source), "source", colour))
    lines += ["  the largest, by module:"] * bool(peak.modules)
    for module in peak.modules[:_LINES_OF_A_PEAK]:
        size = sum(module.by_category)
        lines.append(
            printable(f"  {format_size(size):>12}  {main_category(module):<20} {name_of(module)}")
        )
    lines += [printable(f"  {line}") for line in sentences]
    return "\n".join(lines)


def render_memory(report: Report, colour: bool = False) -> list[str]:
    blocks = [
        _render_peak(title, peak, describe_fit(peak, report), colour)
        for title, peak in distinct_peaks(report)
    ]
    label = paint("host memory", "note", colour)
    host = "\n".join(f"{label}, {printable(line)}" for line in describe_host(report.host))
    return blocks + [host] * bool(host)
