"""How a kernel's values are held in NumPy arrays.

Integers are held signed, since Triton's operations carry the sign and its values do not. Floats
that NumPy lacks are held as their bits, and are widened for each operation.
"""

import functools
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle

_HELD_AS = {
    "int1": np.dtype(bool),
    **{
        f"{sign}int{bits}": np.dtype(f"int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
    },
    **{f"fp{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(np.uint16),
    **dict.fromkeys(["fp8e5", "fp8e4nv", "fp8e4b15"], np.dtype(np.uint8)),
}
POINTER = np.dtype(np.uint64)
# Mantissa bits, exponent bias, and the code of the largest finite value.
_FLOAT8 = {"fp8e5": (2, 15, 0x7B), "fp8e4nv": (3, 7, 0x7E), "fp8e4b15": (3, 15, 0x7E)}


class Value(TensorHandle):
    """`exact` is what an integer would have been, had no int32 operation wrapped on the way."""

    def __init__(self, data: np.ndarray, dtype: Any, exact: np.ndarray | None = None) -> None:
        self.data, self.dtype = data, dtype
        self.attr = {} if exact is None else {"exact": exact}


def held_as(dtype: Any) -> np.dtype:
    return _HELD_AS.get(dtype.name, POINTER)


def unsigned(data: np.ndarray) -> np.ndarray:
    return data.view(f"u{data.itemsize}") if data.dtype.kind == "i" else data


@functools.cache
def _float8_values(name: str) -> np.ndarray:
    bits, bias, largest = _FLOAT8[name]
    exponent, mantissa = np.divmod(np.arange(128), 2**bits)
    significand = np.where(exponent > 0, mantissa + 2**bits, mantissa).astype(np.float32)
    values = np.ldexp(significand, np.maximum(exponent, 1) - bias - bits).astype(np.float32)
    if name != "fp8e4b15":
        values[largest + 1 :] = np.nan
    if name == "fp8e5":
        values[largest + 1] = np.inf
    return np.concatenate([values, -values])


def widen(data: np.ndarray, dtype: Any) -> np.ndarray:
    """As float32 if it is a narrower float, and otherwise as it is."""
    if dtype.name == "bf16":
        return np.left_shift(data, 16, dtype=np.uint32).view(np.float32)
    if dtype.name == "fp16":
        return data.astype(np.float32)
    return _float8_values(dtype.name)[data] if dtype.name in _FLOAT8 else data


def _to_bfloat16(wide: np.ndarray) -> np.ndarray:
    bits = wide.astype(np.float32, copy=False).view(np.uint32)
    rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
    rounded[np.isnan(wide)] = 0x7FFF
    return rounded


def _to_float8(wide: np.ndarray, name: str) -> np.ndarray:
    """Saturates, as the GPU's conversion does."""
    finite, size = _float8_values(name)[: _FLOAT8[name][2] + 1], np.abs(wide)
    halfway = (finite[1:] + finite[:-1]) / 2
    below, above = np.searchsorted(halfway, size), np.searchsorted(halfway, size, side="right")
    codes = np.where(np.isnan(wide), 0x7F, np.where(below % 2, above, below))
    return (codes | np.signbit(wide) << 7).astype(np.uint8)


def narrow(wide: np.ndarray, dtype: Any) -> np.ndarray:
    """The inverse of `widen`: rounds to the nearest, and ties to even."""
    if dtype.name == "bf16":
        return _to_bfloat16(wide)
    if dtype.name in _FLOAT8:
        return _to_float8(wide, dtype.name)
    return wide.astype(held_as(dtype), copy=False)


def narrow_towards_zero(wide: np.ndarray, dtype: Any) -> np.ndarray:
    nearest = narrow(wide, dtype)
    went_outwards = np.abs(widen(nearest, dtype)) > np.abs(wide)
    return (nearest.view(f"u{nearest.itemsize}") - went_outwards).view(nearest.dtype)


def to_integer(wide: np.ndarray, integer: np.dtype) -> np.ndarray:
    """Truncates and saturates, and takes NaN to zero, as the GPU's conversion does."""
    limits, wide = np.iinfo(integer), np.nan_to_num(wide.astype(np.float64))
    result = np.maximum(wide, limits.min).astype(integer)
    result[wide >= limits.max] = limits.max
    return result.view(f"i{integer.itemsize}")


def unpack_float4(packed: np.ndarray, axis: int) -> np.ndarray:
    """Two E2M1 numbers to a byte, the low half first."""
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    packed = unsigned(packed).swapaxes(axis, -1)
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
    return np.concatenate([sizes, -sizes])[codes].swapaxes(axis, -1)


def scale_factors(scale: np.ndarray, dtype: Any) -> np.ndarray:
    """Scales given as integers are E8M0 numbers."""
    if scale.dtype.kind != "i":
        return widen(scale, dtype)
    exponents = unsigned(scale).astype(np.int32)
    return np.where(exponents == 255, np.float32("nan"), np.ldexp(np.float32(1), exponents - 127))
