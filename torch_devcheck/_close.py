"""``assert_close``: PyTorch's own pairing and attribute checks, with ``compare`` for the values."""

from collections.abc import Callable
from typing import Any

import torch
from torch.testing import _comparison

from _devcheck.support.torch_releases import unwrap_dtensors

from ._ops.functions import Comparison, compare

_Identifier = str | Callable[[str], str] | None


class _TensorPair(_comparison.TensorLikePair):
    def _compare_attributes(self, actual: torch.Tensor, expected: torch.Tensor) -> None:
        if self.check_device and actual.device != expected.device:
            self._fail(AssertionError, _describe_devices(actual.device, expected.device))
        super()._compare_attributes(actual, expected)

    def _compare_regular_values_close(
        self,
        actual: torch.Tensor,
        expected: torch.Tensor,
        *,
        rtol: float,
        atol: float,
        equal_nan: bool,
        identifier: _Identifier = None,
    ) -> None:
        if not (_has_kernel(actual) and _has_kernel(expected)) or actual.shape != expected.shape:
            return super()._compare_regular_values_close(
                actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, identifier=identifier
            )
        result = compare(actual, expected, rtol, atol, equal_nan)
        if not result.mismatches:
            return None
        if actual.dim() == 0:
            message = _comparison.make_scalar_mismatch_msg(
                actual.item(), expected.item(), rtol=rtol, atol=atol, identifier=identifier
            )
        else:
            message = _describe_values(actual, result, rtol, atol, identifier)
        self._fail(AssertionError, message)


def _has_kernel(tensor: torch.Tensor) -> bool:
    return (
        (tensor.is_cpu or tensor.is_cuda)
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not tensor.is_nested
        and tensor.dtype != torch.float4_e2m1fn_x2
    )


def _describe_devices(actual: torch.device, expected: torch.device) -> str:
    default = torch.get_default_device()
    if actual == default:
        cause = f"`actual` is on the default device, {default}: create it with"
        fix = f"{cause} device=expected.device, or move it with .to(expected.device)."
    elif expected == default:
        cause = f"`expected` is on the default device, {default}: create it with"
        fix = f"{cause} device=actual.device, or move it with .to(actual.device)."
    else:
        fix = "Move `expected` with .to(actual.device)."
    return (
        f"The values for attribute 'device' do not match: {actual} != {expected}.\n"
        f"assert_close: {fix} To compare across devices, pass check_device=False."
    )


def _describe_values(
    actual: torch.Tensor, result: Comparison, rtol: float, atol: float, identifier: _Identifier
) -> str:
    def unravel(flat_index: torch.Tensor) -> tuple[int, ...]:
        rest, index = int(flat_index), []
        for size in reversed(actual.shape):
            rest, position = divmod(rest, size)
            index.append(position)
        return tuple(reversed(index))

    mismatches, total = int(result.mismatches), actual.numel()
    is_integer = not (actual.is_floating_point() or actual.is_complex())
    return _comparison._make_mismatch_msg(
        default_identifier="Tensor-likes",
        identifier=identifier,
        extra=f"Mismatched elements: {mismatches} / {total} ({mismatches / total:.1%})",
        abs_diff=int(result.max_abs_diff) if is_integer else float(result.max_abs_diff),
        abs_diff_idx=unravel(result.max_abs_index),
        atol=atol,
        rel_diff=float(result.max_rel_diff),
        rel_diff_idx=unravel(result.max_rel_index),
        rtol=rtol,
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """``torch.testing.assert_close`` in one pass, with advice when the devices differ.

    The one difference in verdicts: integers are subtracted exactly, not in float32.
    """
    __tracebackhide__ = True
    actual, expected = unwrap_dtensors(actual, expected)
    failures = _comparison.not_close_error_metas(
        actual,
        expected,
        pair_types=(
            _comparison.NonePair,
            _comparison.BooleanPair,
            _comparison.NumberPair,
            _TensorPair,
        ),
        allow_subclasses=allow_subclasses,
        rtol=rtol,
        atol=atol,
        equal_nan=equal_nan,
        check_device=check_device,
        check_dtype=check_dtype,
        check_layout=check_layout,
        check_stride=check_stride,
        msg=msg,
    )
    if failures:
        raise failures[0].to_error(msg)
