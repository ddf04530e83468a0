"""``compare`` on ATen ops, for GPUs without our kernel and for ``decompositions()``."""

import torch

from .._checks import check_comparable

_SIGN_BIT = -(2**63)


def compare_with_aten(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float, equal_nan: bool = False
) -> tuple[torch.Tensor, ...]:
    check_comparable(actual, expected, rtol, atol)
    actual, expected = actual.detach().reshape(-1), expected.detach().reshape(-1)
    if actual.is_floating_point() or actual.is_complex():
        if actual.dtype.itemsize == 1:  # float8 has no arithmetic
            actual, expected = actual.float(), expected.float()
        mismatched = ~torch.isclose(actual, expected, rtol, atol, equal_nan)
        difference, magnitude = (actual - expected).abs(), expected.abs()
    else:
        difference, magnitude = _integer_distance(actual, expected), expected.double().abs()
        mismatched = (difference != 0) & ~(difference <= atol + rtol * magnitude)
    return (
        mismatched.sum(),
        *_greatest(difference, mismatched),
        *_greatest(difference / magnitude, mismatched),
    )


def _integer_distance(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """|actual - expected| as float64, rounded only after the subtraction."""
    if actual.dtype == torch.uint64:  # shifted into int64's range, which keeps order and distance
        actual, expected = (side.view(torch.int64) ^ _SIGN_BIT for side in (actual, expected))
    actual, expected = actual.long(), expected.long()
    # Halved, because int64 cannot hold the distance from its least value to its greatest.
    high = (actual >> 32) - (expected >> 32)
    low = (actual & 0xFFFFFFFF) - (expected & 0xFFFFFFFF)
    return (high.double() * 2.0**32 + low.double()).abs()


def _greatest(values: torch.Tensor, mismatched: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # The leading 0 wins when nothing mismatches, and has index -1. A mismatch whose difference
    # underflowed to 0 must still beat it, so it steps aside when there is one.
    nothing = torch.where(mismatched.any(), -1.0, 0.0).double().reshape(1)
    value, index = torch.cat([nothing, torch.where(mismatched, values.double(), -1.0)]).max(0)
    return value, index - 1
