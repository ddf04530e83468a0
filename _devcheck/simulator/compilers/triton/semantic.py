"""Reductions, scans and maps, which apply a function of scalars to the lanes of a block."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic

from .formats import Value, narrow, widen


class Diverged(BaseException):
    """Control depends on a block, so the function that was given one must run lane by lane."""


def _on_scalars(caller: Any, function: Any, operands: Sequence[Any]) -> list[Any]:
    results = caller.call_JitFunction(function, operands, {})
    return [
        caller.semantic.to_tensor(each)
        for each in (results if isinstance(results, tl.tuple) else [results])
    ]


def _on_lanes(caller: Any, function: Any, blocks: Sequence[Any]) -> list[Any]:
    semantic, shape = caller.semantic, [size.value for size in blocks[0].shape]
    try:
        results = _on_scalars(caller, function, blocks)
        return [semantic.broadcast_impl_shape(each, shape) for each in results]
    except Diverged:
        pass
    lanes = [
        _on_scalars(
            caller,
            function,
            [tl.tensor(Value(x.handle.data[place][None], x.handle.dtype), x.dtype) for x in blocks],
        )
        for place in np.ndindex(*shape)
    ]
    return [
        semantic.wrap_tensor(
            Value(np.reshape([x.handle.data for x in column], shape), column[0].handle.dtype),
            column[0].dtype,
            shape,
        )
        for column in zip(*lanes, strict=True)
    ]


def map_lanes(caller: Any, function: Any, *blocks: Any, pack: Any = 1) -> Any:
    """tl.map_elementwise, whose function takes `pack` neighbouring lanes of each block at once."""
    semantic, pack = caller.semantic, int(tl.core._unwrap_if_constexpr(pack))
    blocks = semantic.broadcast_tensors(*blocks)
    shape, count = [size.value for size in blocks[0].shape], blocks[0].numel.value
    parts = [
        semantic.moved(x, lambda data, i=i: data.ravel()[i::pack], [count // pack])
        for x in blocks
        for i in range(pack)
    ]
    results = _on_lanes(caller, tl.core._unwrap_if_constexpr(function), parts)
    joined = [
        semantic.moved(
            results[i],
            lambda *x: np.stack(x, -1).reshape(shape or 1),
            shape,
            *results[i + 1 : i + pack],
        )
        for i in range(0, len(results), pack)
    ]
    return joined[0] if len(joined) == 1 else tl.tuple(joined)


def _combiner(region_builder: Callable[..., Any]) -> tuple[Any, Any]:
    """The caller and the function of a reduction or scan, which Triton passes no other way."""
    captured = inspect.getclosurevars(region_builder).nonlocals
    return captured["_generator"], tl.core._unwrap_if_constexpr(captured["combine_fn"])


def _ufunc_for(function: Any, dtype: Any) -> np.ufunc | None:
    if function is tl.standard._sum_combine and not dtype.is_bool():
        return np.add
    if function is tl.standard._elementwise_max and not dtype.is_int_unsigned():
        return np.fmax
    if function is tl.standard._elementwise_min and not dtype.is_int_unsigned():
        return np.fmin
    return None


class Semantic(TritonSemantic):
    def moved(self, x: Any, move: Callable[..., Any], shape: list[int], *others: Any) -> Any:
        handle = self.builder.create_with(move, *[each.handle for each in (x, *others)])
        return self.wrap_tensor(handle, x.dtype, shape)

    def _computed(
        self, x: Any, compute: Callable[[np.ndarray], np.ndarray], shape: list[int]
    ) -> Any:
        dtype = x.handle.dtype
        return self.moved(
            x, lambda data: narrow(np.atleast_1d(compute(widen(data, dtype))), dtype), shape
        )

    def reduction(self, inputs: Sequence[Any], axis: int | None, region_builder: Any) -> Any:
        caller, function = _combiner(region_builder)
        if axis is None:
            inputs, axis = [self.reshape(x, [x.numel.value], can_reorder=True) for x in inputs], 0
        shape = [size.value for size in inputs[0].shape]
        rest = shape[:axis] + shape[axis + 1 :]
        if ufunc := _ufunc_for(function, inputs[0].dtype):
            return (self._computed(inputs[0], lambda data: ufunc.reduce(data, axis), rest),)
        halves = [(*[slice(None)] * axis, slice(first, None, 2)) for first in (0, 1)]
        while shape[axis] > 1:  # neighbours are combined, which keeps the order
            shape = [*shape[:axis], shape[axis] // 2, *shape[axis + 1 :]]
            pairs = [
                self.moved(x, lambda data, half=half: data[half], shape)
                for half in halves
                for x in inputs
            ]
            inputs = _on_lanes(caller, function, pairs)
        return tuple(self.moved(x, lambda data: data.reshape(rest or 1), rest) for x in inputs)

    def associative_scan(
        self, inputs: Sequence[Any], axis: int, region_builder: Any, reverse: bool
    ) -> Any:
        caller, function = _combiner(region_builder)
        shape = [size.value for size in inputs[0].shape]

        def oriented(blocks: Sequence[Any]) -> list[Any]:
            return [
                self.moved(x, lambda data: np.flip(data, axis), shape) if reverse else x
                for x in blocks
            ]

        inputs = oriented(inputs)
        if _ufunc_for(function, inputs[0].dtype) is np.add:
            return tuple(
                oriented([self._computed(inputs[0], lambda data: np.cumsum(data, axis), shape)])
            )
        places = np.indices(shape, sparse=True)[axis]
        for reach in (2**i for i in range(shape[axis].bit_length() - 1)):
            earlier = [
                self.moved(x, lambda data, by=reach: np.roll(data, by, axis), shape) for x in inputs
            ]
            combined = _on_lanes(caller, function, [*earlier, *inputs])
            inputs = [
                self.moved(new, lambda a, b, by=reach: np.where(places >= by, a, b), shape, old)
                for new, old in zip(combined, inputs, strict=True)
            ]
        return tuple(oriented(inputs))

    def multiple_of(self, x: Any, values: Any) -> Any:
        """A promise to the optimiser."""
        return x

    max_contiguous = max_constancy = multiple_of
