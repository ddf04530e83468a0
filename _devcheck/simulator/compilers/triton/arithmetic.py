"""The operations of Triton's interpreter that touch no memory, with a GPU's results.

The stock ones compute on bfloat16's bits as integers, truncate casts and misread signs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder

from ... import native
from ...errors import reporter
from . import formats, libdevice
from .formats import Value, held_as, narrow, unsigned, widen

Operation = Callable[..., Value]
_INT32 = np.dtype(np.int32)


def _on_floats(compute: Callable[..., np.ndarray]) -> Operation:
    def operation(self: Any, *operands: Value) -> Value:
        dtype = operands[0].dtype
        if operands[0].data.itemsize > 2:
            return Value(compute(*[each.data for each in operands]), dtype)
        return Value(narrow(compute(*[widen(each.data, dtype) for each in operands]), dtype), dtype)

    return operation


def _on_signed(compute: Callable[..., np.ndarray]) -> Operation:
    return lambda self, a, b: Value(
        compute(a.data, b.data).astype(a.data.dtype, copy=False), a.dtype
    )


def _on_unsigned(compute: Callable[..., np.ndarray]) -> Operation:
    return lambda self, a, b: Value(
        compute(unsigned(a.data), unsigned(b.data)).astype(a.data.dtype), a.dtype
    )


def _exact(value: Value) -> np.ndarray:
    return value.attr.get("exact", value.data)


def _wrapping(compute: np.ufunc) -> Operation:
    def operation(self: Any, a: Value, b: Value) -> Value:
        held = a.data.dtype
        if held.kind == "b":
            return Value(compute(a.data, b.data, dtype=np.int8) & 1 != 0, a.dtype)
        if held != _INT32 and not (a.attr or b.attr):
            return Value(compute(a.data, b.data), a.dtype)
        exact = compute(_exact(a), _exact(b), dtype=np.int64)
        data = compute(a.data, b.data)
        return Value(data, a.dtype, exact if np.count_nonzero(exact != data) else None)

    return operation


def _comparison(compare: np.ufunc, read: Callable[[Value], np.ndarray]) -> Operation:
    return lambda self, a, b: Value(compare(read(a), read(b)), tl.int1)


def _rearranged(value: Value, move: Callable[[np.ndarray], np.ndarray]) -> Value:
    exact = value.attr.get("exact")
    return Value(move(value.data), value.dtype, None if exact is None else move(exact))


def _sign_bit(data: np.ndarray) -> tuple[np.ndarray, Any]:
    bits = data.view(f"u{data.itemsize}")
    return bits, bits.dtype.type(1 << 8 * data.itemsize - 1)


def _takes_tf32(precision: Any) -> bool:
    has_cores = reporter.current().settings.profile.capability >= (8, 0)
    return native.has_gpu_numerics() and has_cores and precision.name == "TF32"


def _cut_to_tf32(values: np.ndarray) -> np.ndarray:
    """Triton does not round: the tensor cores ignore the last 13 bits."""
    return (values.view(np.int32) & ~0x1FFF).view(np.float32)


class Arithmetic(InterpreterBuilder):
    flops = factor_bytes = 0  # of its products, for --time-report
    create_add, create_sub = _wrapping(np.add), _wrapping(np.subtract)
    create_mul, create_shl = _wrapping(np.multiply), _wrapping(np.left_shift)
    create_sdiv = _on_signed(lambda a, b: (a - np.fmod(a, b)) // b)
    create_srem, create_ashr = _on_signed(np.fmod), _on_signed(np.right_shift)
    create_minsi, create_maxsi = _on_signed(np.minimum), _on_signed(np.maximum)
    create_and, create_or = _on_signed(np.bitwise_and), _on_signed(np.bitwise_or)
    create_xor = _on_signed(np.bitwise_xor)
    create_udiv, create_urem = _on_unsigned(np.floor_divide), _on_unsigned(np.fmod)
    create_minui, create_maxui = _on_unsigned(np.minimum), _on_unsigned(np.maximum)
    create_lshr, create_umulhi = _on_unsigned(np.right_shift), _on_unsigned(libdevice.high_product)

    create_fadd, create_fsub = _on_floats(np.add), _on_floats(np.subtract)
    create_fmul, create_frem = _on_floats(np.multiply), _on_floats(np.fmod)
    create_fdiv = create_precise_divf = create_approx_divf = _on_floats(np.divide)
    create_minimumf, create_maximumf = _on_floats(np.minimum), _on_floats(np.maximum)
    create_minnumf, create_maxnumf = _on_floats(np.fmin), _on_floats(np.fmax)
    create_fma, create_erf = _on_floats(libdevice.fma), _on_floats(libdevice.erf)
    create_floor, create_ceil = _on_floats(np.floor), _on_floats(np.ceil)

    def create_clampf(self, x: Value, low: Value, high: Value, nans: Any) -> Value:
        if nans == ir.PROPAGATE_NAN.ALL:
            return self.create_minimumf(self.create_maximumf(x, low), high)
        return self.create_minnumf(self.create_maxnumf(x, low), high)

    def create_fneg(self, x: Value) -> Value:
        bits, sign = _sign_bit(x.data)
        return Value((bits ^ sign).view(x.data.dtype), x.dtype)

    def create_fabs(self, x: Value) -> Value:
        bits, sign = _sign_bit(x.data)
        return Value((bits & ~sign).view(x.data.dtype), x.dtype)

    def create_select(self, condition: Value, a: Value, b: Value) -> Value:
        exact = np.where(condition.data, _exact(a), _exact(b)) if a.attr or b.attr else None
        return Value(np.where(condition.data, a.data, b.data), a.dtype, exact)

    def create_dot(self, a: Value, b: Value, total: Value, *precision: Any) -> Value:
        left, right = widen(a.data, a.dtype), widen(b.data, b.dtype)
        self.flops += 2 * total.data.size * left.shape[-1]
        self.factor_bytes = a.dtype.primitive_bitwidth // 8
        if left.dtype == np.float32 and _takes_tf32(precision[0]):
            left, right = _cut_to_tf32(left), _cut_to_tf32(right)
        if left.dtype.kind == "i":  # NumPy has no fast product of integers; this one is exact
            product = (left.astype(np.float64) @ right.astype(np.float64)).astype(np.int64)
        else:
            product = np.ascontiguousarray(left) @ np.ascontiguousarray(right)
        return Value(narrow(product + total.data, total.dtype), total.dtype)

    def create_dot_scaled(self, *arguments: Any) -> Value:
        operands = []
        (left, right), packs_depth = (arguments[:3], arguments[3:6]), arguments[7:9]
        for (x, scale, form), is_right in ((left, False), (right, True)):
            data = widen(x.data, x.dtype)
            data = data.swapaxes(-1, -2) if is_right else data
            if form == ir.ScaleDotElemTypeTY.E2M1:
                data = formats.unpack_float4(data, -1 if packs_depth[is_right] else -2)
            if scale is not None:
                factors = formats.scale_factors(scale.data, scale.dtype)
                data = data * np.repeat(factors, data.shape[-1] // factors.shape[-1], axis=-1)
            operands.append(data)
        return Value(operands[0] @ operands[1].swapaxes(-1, -2) + arguments[9].data, tl.float32)

    def create_histogram(self, x: Value, bins: int, mask: Value | None) -> Value:
        counted = (x.data >= 0) & (x.data < bins) & (True if mask is None else mask.data)
        return Value(np.bincount(x.data[counted], minlength=bins).astype(np.int32), tl.int32)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: Sequence[Value], to: Any, pure: bool
    ) -> Value:
        result = libdevice.function(symbol)(*[each.data for each in operands])
        return Value(result.astype(held_as(to.scalar), copy=False), to.scalar)

    # Constants and casts

    def get_bf16(self, number: float) -> Value:
        return Value(narrow(np.array([number]), tl.bfloat16), tl.bfloat16)

    def create_fp_to_fp(self, x: Value, to: Any, rounding: Any = None) -> Value:
        convert = formats.narrow_towards_zero if rounding == ir.ROUNDING_MODE.RTZ else narrow
        return Value(convert(widen(x.data, x.dtype), to.scalar), to.scalar)

    create_fp_ext = create_fp_trunc = create_si_to_fp = create_fp_to_fp

    def create_ui_to_fp(self, x: Value, to: Any) -> Value:
        return Value(narrow(unsigned(x.data), to.scalar), to.scalar)

    def create_fp_to_si(self, x: Value, to: Any) -> Value:
        return Value(formats.to_integer(widen(x.data, x.dtype), held_as(to.scalar)), to.scalar)

    def create_fp_to_ui(self, x: Value, to: Any) -> Value:
        integer = np.dtype(f"u{held_as(to.scalar).itemsize}")
        return Value(formats.to_integer(widen(x.data, x.dtype), integer), to.scalar)

    def create_int_cast(self, x: Value, to: Any, is_signed: bool) -> Value:
        data = (x.data if is_signed else unsigned(x.data)).astype(held_as(to.scalar))
        # Widening comes too late for a product that has wrapped; narrowing is meant.
        is_widened = is_signed and data.itemsize > x.data.itemsize
        return Value(data, to.scalar, x.attr.get("exact") if is_widened else None)

    def create_bitcast(self, x: Value, to: Any) -> Value:
        return Value(x.data.view(held_as(to.scalar)), to.scalar)

    # Shapes

    def create_splat(self, to: Any, x: Value) -> Value:
        shape = tuple(to.shape)
        strides = (0,) * len(shape)
        return _rearranged(x, lambda data: np.ndarray(shape, data.dtype, data, 0, strides))

    def create_unsplat(self, x: Value) -> Value:
        return _rearranged(x, np.ravel)

    def create_broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        return _rearranged(x, lambda data: np.broadcast_to(data, shape))

    def create_expand_dims(self, x: Value, axis: int) -> Value:
        return _rearranged(x, lambda data: data[(slice(None),) * axis + (None,)])

    def create_reshape(self, x: Value, shape: Sequence[int], may_reorder: bool) -> Value:
        return _rearranged(x, lambda data: data.reshape(shape))

    def create_trans(self, x: Value, order: Sequence[int]) -> Value:
        return _rearranged(x, lambda data: data.transpose(order))

    def create_with(self, compute: Callable[..., np.ndarray], *operands: Value) -> Value:
        """Any function of arrays that keeps their type. Triton has no such operation."""
        return Value(compute(*[each.data for each in operands]), operands[0].dtype)


def _unsigned_constant(bits: int) -> Operation:
    dtype = getattr(tl, f"int{bits}")
    return lambda self, number: Value(
        np.array([int(number) % 2**bits], np.uint64).astype(held_as(dtype)), dtype
    )


def _add_tables() -> None:
    readers: dict[str, Callable[[Value], np.ndarray]] = {
        "icmpS": lambda x: x.data,
        "icmpU": lambda x: unsigned(x.data),
        "fcmpO": lambda x: widen(x.data, x.dtype),
    }
    orders = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
    operations = {
        f"create_{prefix}{order}": _comparison(compare, read)
        for prefix, read in readers.items()
        for order, compare in orders.items()
    }
    for prefix, equal, unequal in (("icmpS", "icmpEQ", "icmpNE"), ("fcmpO", "fcmpOEQ", "fcmpUNE")):
        operations[f"create_{equal}"] = _comparison(np.equal, readers[prefix])
        operations[f"create_{unequal}"] = _comparison(np.not_equal, readers[prefix])
    for bits in (8, 16, 32, 64):
        operations[f"get_uint{bits}"] = _unsigned_constant(bits)
    for name, operation in operations.items():
        setattr(Arithmetic, name, operation)


_add_tables()
