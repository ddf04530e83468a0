"""Choosing the next number for `devcheck fit`, so that few runs are needed."""

from typing import NamedTuple

_FIRST, _LEAP, _LONGEST_LEAP = 2, 8, 256  # batch norm cannot train on one sample


class Usage(NamedTuple):
    allocated: int
    reserved: int


def _crossing(points: list[tuple[int, int]], capacity: int) -> int | None:
    """Where the line through the last two reaches it."""
    if len(points) < 2 or points[-1][1] <= points[-2][1]:
        return None
    (first, low), (second, high) = points[-2:]
    return second + (capacity - high) * (second - first) // (high - low)


def next_number(fitting: dict[int, Usage], failing: set[int], capacity: int) -> int | None:
    """None once a number fits and the next does not, or 1 does not."""
    low, high = max(fitting, default=0), min(failing, default=None)
    if high == low + 1:
        return None
    if not fitting:
        return 1 if failing else _FIRST
    # The cache lies between what is allocated and what a roomy GPU would let it reserve.
    most, surely = (
        _crossing([(number, fitting[number][i]) for number in sorted(fitting)], capacity)
        for i in (0, 1)
    )
    if high is None:
        return low * _LEAP if most is None else min(max(most, low + 1), low * _LONGEST_LEAP)
    if most is not None and most < high:
        return max(most, low + 1)
    if len(failing) == 1 and most is not None and surely is not None and surely > low:
        return min((surely + 3 * high) // 4, high - 1)
    return ((surely if surely is not None and low < surely < high else low) + high) // 2
