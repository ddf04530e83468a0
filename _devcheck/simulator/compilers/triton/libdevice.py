"""The functions of CUDA's libdevice, by their symbols, on NumPy arrays."""

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .formats import to_integer, unsigned
from .stops import Unsupported

Function = Callable[..., Any]
_LONG = np.longdouble


def _from_torch(name: str) -> Function:
    function = getattr(torch.special, name, None) or getattr(torch, name)

    def compute(x: np.ndarray) -> np.ndarray:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            return function(torch.from_numpy(x.copy())).numpy()

    return compute


def _from_c(name: str, *parameters: Any, result: Any = ctypes.c_double) -> Function:
    """For what neither NumPy nor torch has, at a call for each element."""

    def compute(*operands: np.ndarray) -> np.ndarray:
        function = ctypes.CFUNCTYPE(result, *parameters)((name, ctypes.CDLL(None)))
        return np.vectorize(function, otypes=[result])(*operands)

    return compute


def _on_integers(compute: Callable[..., int], is_signed: bool = False) -> Function:
    """`compute` takes the width in bits, and then Python integers."""

    def on_arrays(*operands: np.ndarray) -> np.ndarray:
        bits = 8 * operands[0].itemsize
        each = np.vectorize(lambda *x: compute(bits, *map(int, x)) % 2**bits, otypes=[np.uint64])
        return each(*(operands if is_signed else map(unsigned, operands)))

    return on_arrays


def high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.itemsize == 8:
        return _on_integers(lambda bits, x, y: x * y >> bits, a.dtype.kind == "i")(a, b)
    return np.multiply(a, b, dtype=f"{a.dtype.kind}8") >> 32


def fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return (np.multiply(a, b, dtype=np.float64 if a.itemsize == 4 else _LONG) + c).astype(a.dtype)


def _round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _length(*sides: np.ndarray) -> np.ndarray:
    return functools.reduce(np.hypot, sides)


def _sinpi(x: np.ndarray) -> np.ndarray:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole).astype(np.float64)) * (1 - 2 * np.abs(np.fmod(whole, 2)))


def _tanh(x: np.ndarray) -> np.ndarray:
    """A GELU kernel equals PyTorch's on a GPU. The tanh in the CPU's reaches 1 a last bit early."""
    saturation = 8.66434 if x.dtype == np.float32 else np.inf
    return np.where(np.abs(x) > saturation, np.sign(x), _from_torch("tanh")(x))


def _permute_bytes(bits: int, low: int, high: int, choices: int) -> int:
    both = high << 32 | low
    return sum((both >> 8 * (choices >> 4 * i & 7) & 255) << 8 * i for i in range(4))


erf = _from_torch("erf")
_DOUBLE, _INT = ctypes.c_double, ctypes.c_int
_AS_IN_NUMPY = "abs cbrt ceil copysign fabs floor fmod hypot isinf isnan ldexp nextafter rint"
# On a GPU, PyTorch's ops call these same functions, and tests count on equal results.
_AS_IN_TORCH = "acos acosh asin asinh atan atanh cos cosh erf erfc erfcx erfinv exp exp2 expm1"
_AS_IN_TORCH += " lgamma log log10 log1p log2 sin sinh sqrt tan trunc"
_OF_EITHER_SIGN: dict[str, Function] = {
    "hadd": lambda bits, a, b: a + b >> 1,
    "rhadd": lambda bits, a, b: a + b + 1 >> 1,
    "sad": lambda bits, a, b, c: abs(a - b) + c,
}
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{name: _from_torch(name) for name in _AS_IN_TORCH.split()},
    "tanh": _tanh,
    "atan2": np.arctan2,
    "signbit": np.signbit,
    **{name: _from_c(name, _DOUBLE) for name in ("j0", "j1", "y0", "y1", "tgamma", "logb")},
    **{name: _from_c(name, _INT, _DOUBLE) for name in ("jn", "yn")},
    **dict.fromkeys(["norm3d", "norm4d"], _length),
    **dict.fromkeys(["rnorm3d", "rnorm4d", "rhypot"], lambda *x: 1 / _length(*x)),
    **dict.fromkeys(["finite", "isfinite"], np.isfinite),
    **dict.fromkeys(["pow", "powi"], np.power),
    **dict.fromkeys(["mulhi", "mul64hi"], high_product),
    **dict.fromkeys(["umulhi", "umul64hi"], lambda a, b: high_product(unsigned(a), unsigned(b))),
    "ilogb": _from_c("ilogb", _DOUBLE, result=_INT),
    "remainder": _from_c("remainder", _DOUBLE, _DOUBLE),
    "normcdf": lambda x: _from_torch("erfc")(-x.astype(np.float64) / np.sqrt(2)) / 2,
    "normcdfinv": _from_torch("ndtri"),
    "erfcinv": lambda x: -_from_torch("ndtri")(x / 2) / np.sqrt(2),
    "cyl_bessel_i0": _from_torch("i0"),
    "cyl_bessel_i1": _from_torch("i1"),
    "exp10": lambda x: np.power(10, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(np.fmod(x, 2).astype(np.float64) + 0.5),
    "fdim": lambda a, b: np.maximum(a - b, 0),
    "fdivide": np.divide,
    "fma": fma,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "scalbn": np.ldexp,
    "nearbyint": np.rint,
    "round": _round_away,
    "llabs": np.abs,
    "llrint": lambda x: to_integer(np.rint(x), np.dtype(np.int64)),
    "llround": lambda x: to_integer(_round_away(x), np.dtype(np.int64)),
    **dict.fromkeys(["float_as_int", "float_as_uint"], lambda x: x.view(np.int32)),
    **dict.fromkeys(["int_as_float", "uint_as_float"], lambda x: x.view(np.float32)),
    "double_as_longlong": lambda x: x.view(np.int64),
    "longlong_as_double": lambda x: x.view(np.float64),
    "double2loint": lambda x: x.view(np.int64),
    "double2hiint": lambda x: x.view(np.int64) >> 32,
    "hiloint2double": lambda high, low: (high.astype(np.int64) << 32 | unsigned(low)).view("f8"),
    "mul24": lambda a, b: (a << 8 >> 8) * (b << 8 >> 8),
    "umul24": lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "popc": _on_integers(lambda bits, x: x.bit_count()),
    "clz": _on_integers(lambda bits, x: bits - x.bit_length()),
    "ffs": _on_integers(lambda bits, x: (x & -x).bit_length()),
    "brev": _on_integers(lambda bits, x: int(f"{x:0{bits}b}"[::-1], 2)),
    "byte_perm": _on_integers(_permute_bytes),
    **{name: _on_integers(compute, is_signed=True) for name, compute in _OF_EITHER_SIGN.items()},
    **{f"u{name}": _on_integers(compute) for name, compute in _OF_EITHER_SIGN.items()},
}
# Those whose names end in a rounding mode. They are computed in long double, and then rounded.
_ROUNDED: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": _FUNCTIONS["rsqrt"],
    **dict.fromkeys(["ma", "maf"], lambda a, b, c: a * b + c),
}
_TYPES = {"float": "f4", "double": "f8", "int": "i4", "uint": "u4", "ll": "i8", "ull": "u8"}
_TO_WHOLE: dict[str, Function] = {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}


def _rounded(exact: np.ndarray, to: np.dtype, mode: str) -> np.ndarray:
    if to.kind != "f":
        return to_integer(_TO_WHOLE[mode](exact), to)
    nearest = exact.astype(to)
    if mode == "n":
        return nearest
    goal = to.type({"z": 0, "u": np.inf, "d": -np.inf}[mode])
    overshot = np.where(nearest > goal, nearest > exact, nearest < exact)
    return np.where(overshot, np.nextafter(nearest, goal), nearest)


@functools.cache
def function(symbol: str) -> Function:
    name = re.sub("^__nv_(fast_)?", "", symbol)
    if symbol.startswith("__nv_"):
        if conversion := re.fullmatch(r"(\w+)2(\w+)_r([nzud])", name):
            source, to, mode = conversion.groups()
            return lambda x: _rounded(
                x.view(_TYPES[source]).astype(_LONG), np.dtype(_TYPES[to]), mode
            )
        if operation := re.fullmatch(r"[fd](\w+)_r([nzud])", name):
            compute, mode = _ROUNDED[operation[1]], operation[2]
            return lambda *x: _rounded(
                compute(*[each.astype(_LONG) for each in x]), x[0].dtype, mode
            )
        for stem in (name, re.sub("(f|d|ll)$", "", name)):  # the suffix gives the type
            if stem in _FUNCTIONS:
                return _FUNCTIONS[stem]
    raise Unsupported(f"the external function `{symbol}`")
