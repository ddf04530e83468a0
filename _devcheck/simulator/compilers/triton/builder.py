"""The operations of Triton's interpreter that reach outside a program's own values."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir

from _devcheck.blame.origin import Site

from ... import native
from . import faults
from .arithmetic import Arithmetic
from .formats import POINTER, Value, held_as, narrow, unsigned, widen
from .memory import WRAPPED, Memory
from .stops import Unsupported

Update = Callable[..., np.ndarray]
_UPDATES: dict[str, Update] = {
    **dict.fromkeys(["ADD", "FADD"], np.add),
    "MIN": np.minimum,
    "MAX": np.maximum,
    "UMIN": lambda old, new: np.minimum(unsigned(old), unsigned(new)),
    "UMAX": lambda old, new: np.maximum(unsigned(old), unsigned(new)),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}
# A loop that has read the same value this often, atomically or as volatile, is waiting for it.
MOST_POLLS = 10_000
WAITING = "a loop that waits for a later program or another kernel"


@dataclasses.dataclass
class _Options:
    """The kernel's own, but that overflow is looked for only where it would be reported."""

    metadata: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.metadata, name)

    @property
    def sanitize_overflow(self) -> bool:
        return self.metadata.debug and self.metadata.sanitize_overflow


def _turns(index: np.ndarray) -> list[Any]:
    """Groups of lanes, in which no two have the same element."""
    order = np.argsort(index, kind="stable")
    ranks = np.arange(index.size) - np.searchsorted(index[order], index[order])
    return np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1])


class Builder(Arithmetic):
    """One launch. Its programs run one after another."""

    site: Site  # the kernel's line that is running

    def __init__(self, name: str, metadata: Any, scope: native.AccessScope) -> None:
        super().__init__()
        self.name, self.options, self.grid_idx = name, _Options(metadata), (0, 0, 0)
        self.memory = Memory(scope, lambda fault: faults.out_of_bounds(self, fault))
        self.polls: dict[Site, tuple[bytes, int]] = {}

    def begin_program(self, place: tuple[int, int, int]) -> None:
        self.grid_idx = place
        self.polls.clear()

    # Pointers

    def create_addptr(self, pointer: Value, offset: Value) -> Value:
        size = held_as(pointer.dtype.element_ty).itemsize
        moved = pointer.data + np.multiply(offset.data, size, dtype=np.int64).view(POINTER)
        if offset.attr:
            moved[offset.attr["exact"] != offset.data] ^= WRAPPED
        return Value(moved, pointer.dtype)

    def create_int_to_ptr(self, address: Value, to: Any) -> Value:
        return Value(self.memory.pointers_at(unsigned(address.data).astype(POINTER)), to.scalar)

    def create_ptr_to_int(self, pointer: Value, to: Any) -> Value:
        return Value(self.memory.addresses_of(pointer.data).view(np.int64), to.scalar)

    def create_bitcast(self, x: Value, to: Any) -> Value:
        if to.scalar.is_ptr() and held_as(to.scalar.element_ty).itemsize > 1:
            self.memory.may_be_misaligned = True
        return super().create_bitcast(x, to)

    # Loads, stores and atomics

    def _load(self, pointer: Value, mask: np.ndarray | None, other: Any) -> Value:
        dtype = pointer.dtype.element_ty
        accesses = self.memory.reach(pointer.data, mask, held_as(dtype), "reads")
        if accesses and accesses[0][2] is ...:
            loaded = accesses[0][0].take(accesses[0][1])
        else:
            loaded = np.full(pointer.data.shape, other, held_as(dtype))
            for elements, index, lanes in accesses:
                loaded[lanes] = elements.take(index)
        return Value(self.memory.pointers_at(loaded) if dtype.is_ptr() else loaded, dtype)

    def _count_poll(self, pointer: Value, loaded: np.ndarray) -> None:
        seen = pointer.data.tobytes() + loaded.tobytes()
        last, count = self.polls.get(self.site, (b"", 0))
        self.polls[self.site] = seen, count + 1 if seen == last else 1

    def create_load(self, pointer: Value, *hints: Any) -> Value:
        return self.create_masked_load(pointer, None, None, *hints)

    def create_masked_load(
        self, pointer: Value, mask: Value | None, other: Value | None, *hints: Any
    ) -> Value:
        loaded = self._load(pointer, _lanes(mask), 0 if other is None else other.data)
        *_, is_volatile = hints  # those about caches differ between releases
        if is_volatile:
            self._count_poll(pointer, loaded.data)
        return loaded

    def create_store(self, pointer: Value, value: Value, *hints: Any) -> None:
        self.create_masked_store(pointer, value, None)

    def create_masked_store(self, pointer: Value, value: Value, mask: Any, *hints: Any) -> None:
        data = self.memory.addresses_of(value.data) if value.dtype.is_ptr() else value.data
        for elements, index, lanes in self.memory.reach(
            pointer.data, _lanes(mask), data.dtype, "writes"
        ):
            elements[index] = data[lanes]

    def _update(self, pointer: Value, mask: Any, update: Update, *operands: Value) -> Value:
        old = np.zeros(pointer.data.shape, operands[0].data.dtype)
        for elements, index, lanes in self.memory.reach(
            pointer.data, _lanes(mask), old.dtype, "updates"
        ):
            shape, index = index.shape, index.ravel()
            given = [np.broadcast_to(each.data, old.shape)[lanes].ravel() for each in operands]
            found = np.empty(index.size, old.dtype)
            for turn in [...] if np.all(index[1:] > index[:-1]) else _turns(index):
                found[turn] = elements[index[turn]]
                elements[index[turn]] = update(found[turn], *[each[turn] for each in given])
            old[lanes] = found.reshape(shape)
        self._count_poll(pointer, old)
        return Value(old, operands[0].dtype)

    def _combine(self, name: str, pointer: Value, value: Value, mask: Any) -> Value:
        def update(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            if name == "XCHG":
                return new
            return narrow(
                _UPDATES[name](widen(old, value.dtype), widen(new, value.dtype)), value.dtype
            )

        return self._update(pointer, mask, update, value)

    def create_atomic_rmw(
        self, op: Any, pointer: Value, value: Value, mask: Value, *order: Any
    ) -> Value:
        return self._combine(op.name, pointer, value, mask)

    def create_atomic_cas(
        self, pointer: Value, expected: Value, value: Value, *order: Any
    ) -> Value:
        def swap(old: np.ndarray, wanted: np.ndarray, new: np.ndarray) -> np.ndarray:
            bits = f"u{old.itemsize}"
            return np.where(old.view(bits) == wanted.view(bits), new, old)

        return self._update(pointer, None, swap, expected, value)

    def create_atomic_poll(
        self, pointer: Value, expected: Value, timeout: Value | None, *order: Any
    ) -> Value:
        """Nothing else runs meanwhile, so one look decides."""
        matched = self.create_load(pointer, True).data == expected.data
        if timeout is None and not matched.all():
            raise Unsupported(WAITING)
        return Value(matched, tl.int1)

    # Descriptors and block pointers, whose own shapes give the mask

    def _load_padded(self, block: Any, where: Any, padding: Any) -> Value:
        pointer, mask = block.materialize_pointers(where)
        is_nan = padding == ir.PADDING_OPTION.PAD_NAN
        other = narrow(np.array([np.nan if is_nan else 0.0]), pointer.dtype.element_ty)
        return self._load(pointer, _lanes(mask), other)

    def create_make_tensor_descriptor(self, *arguments: Any) -> Any:
        descriptor = super().create_make_tensor_descriptor(*arguments)
        descriptor.is_unsigned = not arguments[4] and arguments[0].dtype.element_ty.is_int()
        return descriptor

    def create_descriptor_load(
        self, descriptor: Any, offsets: Sequence[Value], *hints: Any
    ) -> Value:
        return self._load_padded(descriptor, offsets, descriptor.padding)

    def create_descriptor_store(
        self, descriptor: Any, value: Value, offsets: Sequence[Value]
    ) -> None:
        pointer, mask = descriptor.materialize_pointers(offsets)
        block = Value(value.data.reshape(pointer.data.shape), value.dtype)
        self.create_masked_store(pointer, block, mask)

    def create_descriptor_reduce(
        self, op: Any, descriptor: Any, value: Value, offsets: Sequence[Value]
    ) -> None:
        pointer, mask = descriptor.materialize_pointers(offsets)
        sign = "U" if descriptor.is_unsigned and op.name in ("MIN", "MAX") else ""
        self._combine(sign + op.name, pointer, value, mask)

    def create_tensor_pointer_load(
        self, block: Any, checked: Any, padding: Any, *hints: Any
    ) -> Value:
        return self._load_padded(block, checked, padding)

    # The rest

    def create_print(
        self, prefix: str, in_hex: bool, values: list[Value], signs: list[bool]
    ) -> None:
        if not values:
            print(f"pid {self.grid_idx}{prefix}")
        for number, (value, is_signed) in enumerate(zip(values, signs, strict=True)):
            operand = f"(operand {number}) " if len(values) > 1 else ""
            data = value.data if is_signed else unsigned(value.data)
            data = data.view(f"u{data.itemsize}") if in_hex else widen(data, value.dtype)
            style = (
                f"#0{2 + 2 * data.itemsize}x" if in_hex else "f" if data.dtype.kind == "f" else "d"
            )
            for place, element in np.ndenumerate(data):
                lane = ", ".join(map(str, place)) if data.size > 1 else ""
                print(f"pid {self.grid_idx} idx ({lane}){prefix}{operand}{element.item():{style}}")

    def create_assert(self, condition: Value, message: str) -> None:
        if not condition.data.all():
            faults.failed_assertion(self, message)

    def create_assume(self, condition: Value) -> None:
        """A promise to the optimiser, which a GPU does not check either."""

    def create_inline_asm(self, *arguments: Any) -> NoReturn:
        raise Unsupported("inline assembly (tl.inline_asm_elementwise)")


def _lanes(mask: Any) -> np.ndarray | None:
    if mask is None or isinstance(mask, np.ndarray):
        return mask
    return mask.data.astype(bool, copy=False)
