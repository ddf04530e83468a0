"""What became of a finding, and whether it then counts."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

from _devcheck.findings.kinds import KINDS
from _devcheck.findings.record import Finding

Outcome = Literal[
    "found",  # the program carried on
    "raised",  # as an exception, which the program may yet catch
    "expected",  # by pytest.raises or its like
    "ended",  # a program, thread, task or test
    "relayed",  # the same, but as the text of another exception, whose end may be on record too
    "stored",  # in a future
    "retrieved",  # from there
]
Counts = collections.Counter[Outcome]


@dataclasses.dataclass
class History:
    """One finding in one process and test."""

    finding: Finding
    is_own_test: bool = True  # whether the process runs that test, and was not started by it
    counts: Counts = dataclasses.field(default_factory=Counts)
    excused: Counts = dataclasses.field(default_factory=Counts)  # by a test that expected them
    failed_later: bool = False  # its test, its process or the run


def those_that_count(same: Sequence[History], is_over: bool = True) -> Iterator[Finding]:
    """Of one bug's histories in one test. Until the run `is_over`, what may yet change is not."""
    first = same[0].finding
    # No program could carry on after such an error, and on a GPU its later tests would fail too.
    is_fatal = KINDS[first.kind].counts_if_caught
    judged = [
        (each, each.counts + each.excused)
        if first.severity != "error" or (is_fatal and each.is_own_test)
        else (each, each.counts)
        for each in same
    ]
    total = sum((counts for _, counts in judged), Counts())
    is_abandoned = is_over and total["stored"] and not total["retrieved"]
    for each, counts in judged:
        ended = max(counts["ended"], counts["stored"] if is_abandoned else 0)
        if count := counts["found"] + max(ended, counts["raised"] if is_fatal else 0):
            yield dataclasses.replace(each.finding, count=count, stopped=is_over and ended > 0)
    if not is_over or total["ended"] or is_abandoned or (is_fatal and total["raised"]):
        return
    if total["relayed"]:
        arrival = next(each for each, counts in judged if counts["relayed"])
        yield dataclasses.replace(arrival.finding, count=total["relayed"], stopped=True)
    elif total["raised"] > total["expected"]:
        for each, counts in judged:
            if each.failed_later and (count := counts["raised"] - counts["expected"]) > 0:
                yield dataclasses.replace(each.finding, count=count, caught=True)
