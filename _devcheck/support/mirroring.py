"""The ranks of a group, of which a few are played. Each absent rank mirrors a played one."""

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence


@dataclasses.dataclass(frozen=True)
class Members:
    size: int
    played: Sequence[int]  # in rising order, and never empty

    def is_played(self, rank: int) -> bool:
        return self.mirror(rank) == rank

    def mirror(self, rank: int) -> int:
        """The nearest played rank at or below it. Rank 0, which does much alone, comes last."""
        position = max(bisect.bisect_right(self.played, rank) - 1, 0)
        is_first = self.played[position] == 0 and rank != 0 and len(self.played) > 1
        return self.played[position + is_first]

    @functools.cached_property
    def absent(self) -> list[tuple[int, range]]:
        """Each run of absent ranks, after the rank that they mirror."""
        edges = itertools.pairwise([-1, *self.played, self.size])
        return [
            (self.mirror(low + 1), range(low + 1, high)) for low, high in edges if high > low + 1
        ]

    @functools.cached_property
    def weights(self) -> dict[int, int]:
        """For how many ranks each played one stands, itself included."""
        weights = dict.fromkeys(self.played, 1)
        for source, ranks in self.absent:
            weights[source] += len(ranks)
        return weights


def list_ranks(ranks: Iterable[int], separator: str = ", ") -> str:
    """With runs shortened, as in 0-3, 7."""
    numbered = enumerate(sorted(set(ranks)))
    runs = (
        [rank for _, rank in run]
        for _, run in itertools.groupby(numbered, lambda it: it[1] - it[0])
    )
    return separator.join(
        f"{run[0]}-{run[-1]}" if len(run) > 2 else separator.join(map(str, run)) for run in runs
    )
