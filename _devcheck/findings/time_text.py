"""The time report as text, and the sentences that its web page shares."""

from collections.abc import Iterator

from .memory_text import grouped, name_of, title_of
from .record import Report
from .terminal import MAX_SOURCE, paint, printable
from .time import PARTS, StepTime, format_seconds

_ROWS = 6
# docs/evidence.md has the figure's method.
CAVEAT = (
    "times are predictions, whose median error on published times of one GPU is 5%; Python's "
    "own time and data loading are not in them"
)


def distinct_times(report: Report) -> Iterator[tuple[str, StepTime]]:
    """Each with the title of all the devices that have its figures."""
    for same in grouped(report.times, lambda it: (it.step, *map(format_seconds, it.parts))):
        yield title_of(same), same[0]


def headline(time: StepTime) -> str:
    what = "the run takes" if time.step is None else "a step takes"
    peak = f", at {time.share_of_peak:.0%} of its peak FLOPs" * bool(time.flops)
    return f"{what} {format_seconds(time.seconds)} on the {time.gpu}{peak}"


def describe_others(time: StepTime) -> str:
    ordered = sorted(time.others, key=lambda it: it[1])
    return "on other GPUs, roughly: " + ", ".join(
        f"{name} {format_seconds(it)}" for name, it in ordered
    )


def _render(title: str, time: StepTime, colour: bool) -> str:
    def row(seconds: float) -> str:
        return f"{format_seconds(seconds):>10}{seconds / (time.seconds or 1):>6.0%}"

    lines = [paint("time", "note", colour) + printable(f" {title}: {headline(time)}")]
    lines += [f"  {name:<21}{row(it)}" for name, it in zip(PARTS, time.parts, strict=True)]
    lines += ["  the dearest lines, with their backward passes:"] * bool(time.lines)
    for place, seconds, _ in time.lines[:_ROWS]:
        source = f"  {place.source[: MAX_SOURCE // 2]}".rstrip() if place else ""
        start = printable(f"  {row(seconds)}  {place or 'outside your code'}")
        lines.append(start + paint(printable(source), "source", colour))
    lines += ["  the dearest modules:"] * bool(time.modules)
    lines += [printable(f"  {row(it.seconds)}  {name_of(it)}") for it in time.modules[:_ROWS]]
    return "\n".join([*lines, printable(f"  {describe_others(time)}")])


def render_times(report: Report, colour: bool = False) -> list[str]:
    blocks = [_render(title, time, colour) for title, time in distinct_times(report)]
    return [*blocks[:-1], f"{blocks[-1]}\n  {CAVEAT}"] if blocks else []
