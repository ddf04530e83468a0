"""Which elements of a storage a launch has touched, as footprints for the scope."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_MOST_LISTED = 4
_MOST_MARKS = 1 << 26  # a larger storage, such as a cache, has its indices kept instead


class Runs(NamedTuple):
    """Equal runs of bytes, evenly spaced."""

    first: int
    length: int
    number: int = 1
    stride: int = 0


class Touched:
    def __init__(self, storage_bytes: int, itemsize: int) -> None:
        count = storage_bytes // itemsize
        self._marks = np.zeros(count, bool) if count <= _MOST_MARKS else None
        self._indices: list[np.ndarray] = []
        self._itemsize = itemsize
        self.first, self.end = storage_bytes, 0  # in bytes

    def add(self, index: np.ndarray, first: int, end: int) -> None:
        if self._marks is None:
            self._indices.append(np.ravel(index))
        else:
            self._marks[index] = True
        self.first, self.end = min(self.first, first), max(self.end, end)

    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The first element of each, and the one after its last."""
        if self._marks is None:
            index = np.unique(np.concatenate(self._indices))
            is_last = np.diff(index, append=index[-1]) != 1
            return index[np.roll(is_last, 1)], index[is_last] + 1
        first = self.first // self._itemsize
        marks = self._marks[first : self.end // self._itemsize]
        edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)) + first
        return edges[::2], edges[1::2]

    def footprints(self) -> Iterator[tuple[Runs, bool]]:
        """Each with whether all of it was touched."""
        starts, ends = (each * self._itemsize for each in self._runs())
        lengths = ends - starts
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
