"""Which elements of a storage a launch has touched, as footprints for the scope."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_MOST_LISTED = 4


class Runs(NamedTuple):
    """Equal runs of bytes, evenly spaced."""

    first: int
    length: int
    number: int = 1
    stride: int = 0


class Touched:
    def __init__(self, storage_bytes: int, itemsize: int) -> None:
        self._marks = np.zeros(storage_bytes // itemsize, bool)
        self._itemsize = itemsize
        self.first, self.end = storage_bytes, 0  # in bytes

    def add(self, index: np.ndarray, first: int, end: int) -> None:
        self._marks[index] = True
        self.first, self.end = min(self.first, first), max(self.end, end)

    def footprints(self) -> Iterator[tuple[Runs, bool]]:
        """Each with whether all of it was touched."""
        marks = self._marks[self.first // self._itemsize : self.end // self._itemsize]
        edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)) * self._itemsize
        starts, lengths = edges[::2] + self.first, edges[1::2] - edges[::2]
        strides = np.diff(starts)
        if (lengths == lengths[0]).all() and (strides == strides[:1]).all():
            stride = int(strides[0]) if len(strides) else 0
            yield Runs(self.first, int(lengths[0]), len(starts), stride), True
            return
        for start, length in zip(starts[:_MOST_LISTED], lengths, strict=False):
            yield Runs(int(start), int(length)), True
        if len(starts) > _MOST_LISTED:
            rest = int(starts[_MOST_LISTED])
            yield Runs(rest, self.end - rest), False
