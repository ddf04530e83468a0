"""Evaluating a piece of a kernel once, and repeating the operations that it came to.

Nearly all of an interpreted program's time goes on working out types, which are the same in every
program and every turn of a loop. So the builder calls that a piece of source makes are recorded,
and later runs of it, with the same types and constants, only make those calls.
"""

import copy
import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir
from triton.language.core import base_value

from .builder import Builder

# Any other operation on constants gives a constant.
_NEVER_CONSTANT = {"get_program_id", "get_num_programs", "int_to_ptr", "print", "assert"}
Maker = Callable[[Iterator[Any]], Any]


def take_apart(value: Any, handles: list[Any]) -> Hashable:
    """Appends what a value holds at run time, and returns all else that there is to it."""
    if type(value) is tl.tensor:
        handles.append(value.handle)
        return value.type.name
    if isinstance(value, tl.tuple):
        return str(value.type.fields), *[take_apart(each, handles) for each in value.values]
    if isinstance(value, tl.constexpr):
        return repr(value.value), id(value.value) if callable(value.value) else 0
    if isinstance(value, base_value):
        value._flatten_ir(handles)
        return value.type.mangle()
    return repr(value)


def maker(value: Any) -> Maker:
    """A function that makes such a value around other handles."""
    if type(value) is tl.tensor:
        attributes = {**vars(value), "handle": None}

        def make_tensor(handles: Iterator[Any]) -> Any:
            tensor = object.__new__(tl.tensor)
            tensor.__dict__ = {**attributes, "handle": next(handles)}
            return tensor

        return make_tensor
    held: list[Any] = []
    take_apart(value, held)
    if not held:
        return lambda handles: value
    kind, count = value.type, len(held)
    if isinstance(value, tl.tuple):
        makers = [maker(each) for each in value.values]
        return lambda handles: tl.tuple([make(handles) for make in makers], kind)
    return lambda handles: kind._unflatten_ir([next(handles) for _ in range(count)], 0)[0]


@dataclasses.dataclass(frozen=True)
class Plan:
    slots: list[Any]  # after the builder and the inputs: the constants, and None for each result
    steps: list[tuple[Any, Callable[..., Any], Callable[..., Any], int]]
    outputs: list[tuple[str, Maker]]
    output_slots: list[int]

    def run(self, builder: Builder, inputs: list[Any], scope: dict[str, Any]) -> None:
        slots = [builder, *inputs, *self.slots]
        for builder.site, operation, operands, result in self.steps:
            slots[result] = operation(*operands(slots))
        handles = map(slots.__getitem__, self.output_slots)
        for name, make in self.outputs:
            scope[name] = make(handles)


class Tape:
    def __init__(self, inputs: list[Any]) -> None:
        # Copies, since two variables that share a handle this time may not the next.
        self.inputs = [copy.copy(handle) for handle in inputs]
        self._slots: list[Any] = []
        self._steps: list[Any] = []
        self._varying = {id(handle): (slot, handle) for slot, handle in enumerate(self.inputs, 1)}

    def _new_slot(self, content: Any = None) -> int:
        self._slots.append(content)
        return len(self.inputs) + len(self._slots)

    def _varies(self, operand: Any) -> bool:
        if type(operand) is list:
            return any(map(self._varies, operand))
        return id(operand) in self._varying

    def _slot_of(self, operand: Any, site: Any = None) -> int:
        if not self._varies(operand):
            return self._new_slot(operand)
        if type(operand) is list:
            return self._add_step(site, lambda builder, *items: list(items), operand)
        return self._varying[id(operand)][0]

    def _add_step(self, site: Any, operation: Callable[..., Any], operands: Any) -> int:
        slots = [self._slot_of(operand, site) for operand in operands]
        self._steps.append((site, operation, operator.itemgetter(0, *slots), self._new_slot()))
        return self._steps[-1][-1]

    def record(self, site: Any, name: str, operands: tuple[Any, ...], result: Any) -> None:
        if name.removeprefix("create_") in _NEVER_CONSTANT or any(map(self._varies, operands)):
            slot = self._add_step(site, getattr(Builder, name), operands)
            if result is not None:
                self._varying[id(result)] = slot, result
            for index, part in enumerate(result if type(result) is tuple else ()):
                slot = self._add_step(site, lambda builder, whole, at: whole[at], (result, index))
                self._varying[id(part)] = slot, part

    def finish(self, outputs: dict[str, Any]) -> Plan:
        handles: list[Any] = []
        for value in outputs.values():
            take_apart(value, handles)
        makers = [(name, maker(value)) for name, value in outputs.items()]
        return Plan(self._slots, self._steps, makers, [self._slot_of(each) for each in handles])


class Recorder:
    """The builder as Triton's front end sees it."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.tape: Tape | None = None

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.builder, name)
        if not name.startswith("create_"):
            return attribute

        def create(*operands: Any) -> Any:
            plain = tuple(map(_plain, operands))
            result = attribute(*plain)
            if self.tape:
                self.tape.record(self.builder.site, name, plain, result)
            return result

        return create


def _plain(operand: Any) -> Any:
    if isinstance(operand, list | tuple | tl.tuple):
        return [_plain(each) for each in operand]
    if isinstance(operand, ir.value):  # an operand that was left out
        return None
    return operand.value if isinstance(operand, tl.constexpr) else operand
