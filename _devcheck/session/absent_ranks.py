"""--world-size: what the report says about the ranks that were not played."""

from collections.abc import Iterator, Sequence

from _devcheck.findings.place import Place
from _devcheck.findings.record import Finding
from _devcheck.support.mirroring import list_ranks

from .coverage import unchecked
from .events import Event, RankMissed, RanksLaunched, of_type

# How much a missing rank matters.
NEEDED, IF_FAILED, WORTH_KNOWING = "needed", "if the job fails", "worth knowing"


def option_for(event: RankMissed) -> str:
    return f"--ranks {list_ranks(event.cover, ',')}"


def missed(events: Sequence[Event], has_failed: bool) -> list[RankMissed]:
    """Where other ranks would have made a difference."""
    weights = [NEEDED, *[IF_FAILED] * has_failed]
    return [it for weight in weights for it in of_type(events, RankMissed) if it.weight == weight]


def findings(events: Sequence[Event], has_failed: bool) -> Iterator[Finding]:
    if not of_type(events, RanksLaunched):
        yield unchecked(
            "the command started no ranks, so --world-size had no effect",
            "name the training script itself, or a command that reaches torchrun",
        )
    for event in missed(events, has_failed):
        place = Place(*event.place) if event.place else None
        yield unchecked(event.text, f"{option_for(event)} would cover it", place)


def notices(events: Sequence[Event]) -> list[str]:
    told = [it for it in of_type(events, RankMissed) if it.weight == WORTH_KNOWING]
    if not told or missed(events, False):
        return []
    first = min(told, key=lambda it: it.text)
    return [f"{first.text}; if that is a stage of a pipeline, {option_for(first)} would cover it"]
