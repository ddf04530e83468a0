"""Running a kernel's Python source.

Triton's own front end evaluates the expressions, so types, constants and builtins behave as when
the kernel is compiled. Only control flow differs: it is followed, where the compiler emits it.
"""

import ast
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler import code_generator
from triton.language.core import base_value
from triton.language.extra import cuda

from .builder import MOST_POLLS, WAITING, Builder
from .formats import Value, unsigned
from .plans import Plan, Recorder, Tape, maker, take_apart
from .semantic import Diverged, Semantic, map_lanes
from .stops import Unsupported

# Variables that no program can name.
_RESULT, _VALUE = "<result>", "<value>"
_MODULES = {"triton.language.extra.libdevice": cuda.libdevice}
# These let a launch overlap the one before, and here they never overlap.
_NO_EFFECT = (cuda.gdc_wait, cuda.gdc_launch_dependents)
# Since 3.7 a function may return a constant; before, it became a tensor.
_RETURNS_CONSTANTS = hasattr(code_generator.CodeGenerator, "handle_returns")


def line_before(function: Any) -> int:
    """What to add to a line number of the jit function's source, which starts at its `def`."""
    lines = (line.lstrip().startswith("def ") for line in function.raw_src)
    return function.starting_line_number - 1 + next(itertools.compress(itertools.count(), lines), 0)


def as_argument(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple_like(value, [as_argument(each) for each in value])
    return value if isinstance(value, base_value) else tl.constexpr(value)


def tuple_like(model: tuple[Any, ...], values: list[Any]) -> Any:
    fields = getattr(model, "_fields", None)
    return tl.tuple(values, tl.tuple_type([each.type for each in values], fields))


@dataclasses.dataclass
class _Piece:
    """Source that is planned as one: a block, a statement or the head of one."""

    names: tuple[str, ...]
    # By the types and constants of those names. None where control depends on run-time values.
    plans: dict[Hashable, Plan | None] = dataclasses.field(default_factory=dict)


class Source:
    """A jit function, parsed, with its plans."""

    def __init__(self, function: Any) -> None:
        self.function, self.body = function, function.parse().body[0].body
        self.file, self.line_before = function.fn.__code__.co_filename, line_before(function)
        self.is_tritons = function.__module__.startswith("triton.language")
        self._pieces: dict[int, _Piece] = {}
        branches = [each for part in self.body for each in ast.walk(part) if type(each) is ast.If]
        self.returning = {each for each in branches if ast.Return in map(type, ast.walk(each))}

    def piece(self, part: Any) -> _Piece:
        if id(part) not in self._pieces:
            nodes = itertools.chain(*map(ast.walk, part if isinstance(part, list) else [part]))
            names = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name))
            self._pieces[id(part)] = _Piece(tuple(names))
        return self._pieces[id(part)]


class Interpreter:
    """What the calls of one launch share."""

    def __init__(self, builder: Builder, sources: dict[int, Source]) -> None:
        self.recorder, self._sources = Recorder(builder), sources
        self.semantic = Semantic(self.recorder)
        builder.module_map = _MODULES

    def call(self, function: Any, arguments: dict[str, Any]) -> Any:
        if id(function) not in self._sources:
            self._sources[id(function)] = Source(function)
        return _Call(self, self._sources[id(function)], arguments).run()


class _Call(code_generator.CodeGenerator):
    caller_context = cur_node = None

    def __init__(self, interpreter: Interpreter, source: Source, arguments: dict[str, Any]) -> None:
        self._interpreter, self._source, self._has_branched = interpreter, source, False
        self.builder, self.semantic = interpreter.recorder, interpreter.semantic
        self.jit_fn, self.file_name, self.begin_line = (
            source.function,
            source.file,
            source.line_before,
        )
        self.lscope, self.local_defs = dict(arguments), dict[str, Any]()
        self.pending_annotations: dict[str, Any] = {}

    def run(self) -> Any:
        self.visit_compound_statement(self._source.body)
        result = self.lscope.get(_RESULT)
        return result if _RETURNS_CONSTANTS and not self._has_branched else self._decayed(result)

    def _decayed(self, value: Any) -> Any:
        if isinstance(value, tl.tuple):
            values = [self._decayed(each) for each in value.values]
            types = [as_argument(each).type for each in values]
            return tl.tuple(values, tl.tuple_type(types, value.type.fields))
        is_number = isinstance(tl.core._unwrap_if_constexpr(value), int | float)
        return self.semantic.to_tensor(value) if is_number else value

    # Plans

    def _planned(self, part: Any, evaluate: Callable[[], None]) -> None:
        if self.builder.tape or self.pending_annotations:
            return evaluate()
        piece, scope, inputs = self._source.piece(part), self.lscope, list[Any]()
        key = tuple(
            [take_apart(scope[name], inputs) if name in scope else 0 for name in piece.names]
        )
        if plan := piece.plans.get(key):
            return plan.run(self.builder.builder, inputs, scope)
        if key in piece.plans:
            return evaluate()
        tape = self.builder.tape = Tape(inputs)
        copies = iter(tape.inputs)
        given = {name: maker(scope[name])(copies) for name in piece.names if name in scope}
        self.lscope = dict(given)
        try:
            evaluate()
            is_whole = self.builder.tape is tape and not self.pending_annotations
        finally:
            outputs = {k: v for k, v in self.lscope.items() if k not in given or v is not given[k]}
            self.builder.tape, self.lscope = None, scope
        scope.update(outputs)
        piece.plans[key] = tape.finish(outputs) if is_whole else None

    def _value_of(self, node: ast.AST, evaluate: Callable[[], Any]) -> Any:
        self._planned(node, lambda: self.set_value(_VALUE, evaluate()))
        return self.lscope.pop(_VALUE)

    def _read(self, scalar: Any) -> Any:
        """A run-time value that control depends on, which no plan can then cover."""
        self.builder.tape, data = None, scalar.handle.data
        if data.size > 1:
            raise Diverged
        return (data if scalar.dtype.is_int_signed() else unsigned(data)).item()

    # Control flow

    def visit_compound_statement(self, block: list[ast.stmt]) -> None:
        def evaluate() -> None:
            for statement in block:
                self._planned(statement, functools.partial(self.visit, statement))
                if _RESULT in self.lscope:
                    break

        self._planned(block, evaluate)

    def _condition(self, node: ast.expr) -> Any:
        def evaluate() -> Any:
            value = self.visit(node)
            value = value.condition if isinstance(value, tl.condition) else value
            return self.semantic.cast(value, tl.int1) if type(value) is tl.tensor else value

        return self._value_of(node, evaluate)

    def _holds(self, condition: Any) -> bool:
        return bool(self._read(condition) if type(condition) is tl.tensor else condition)

    def visit_If(self, node: ast.If) -> None:
        condition = self._condition(node.test)
        # Returns from several branches are brought to one type, so constants become tensors.
        self._has_branched |= type(condition) is tl.tensor and node in self._source.returning
        if block := node.body if self._holds(condition) else node.orelse:
            self.visit_compound_statement(block)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self._condition(node.test)
        value = self.visit(node.body if self._holds(condition) else node.orelse)
        return self.semantic.to_tensor(value) if type(condition) is tl.tensor else value

    def visit_For(self, node: Any) -> None:
        def bounds() -> Any:
            given = [self.visit(each) for each in node.iter.args]
            loop = tl.range(*given, **dict(map(self.visit, node.iter.keywords)))
            limits = [loop.start, loop.end, loop.step]
            if self.visit(node.iter.func) is tl.static_range:
                return tl.tuple([as_argument(each) for each in limits])
            start, end, step = tensors = [self.semantic.to_tensor(each) for each in limits]
            promote = self.semantic.integer_promote_impl
            dtype = promote(promote(start.dtype, end.dtype), step.dtype)
            # The compiled loop counts down only if it knows that the step is negative.
            is_known = tl.constexpr(type(loop.step) is not tl.tensor)
            return tl.tuple([*[self.semantic.cast(each, dtype) for each in tensors], is_known])

        limits = self._value_of(node.iter, bounds).values
        if type(limits[0]) is tl.tensor:
            start, end, step = map(self._read, limits[:3])
            if (step <= 0 and not limits[3].value) or step == 0:
                if start < end:
                    raise Unsupported("a loop whose step never takes it to its end")
                return
            make, model = maker(limits[0]), limits[0].handle
            held = (
                model.data.dtype if limits[0].dtype.is_int_signed() else unsigned(model.data).dtype
            )
            counters = (
                make(iter([Value(np.array([i], held).view(model.data.dtype), model.dtype)]))
                for i in range(start, end, step)
            )
        else:
            counters = (tl.constexpr(i) for i in range(*[each.value for each in limits]))
        for counter in counters:
            self.set_value(node.target.id, counter)
            self.visit_compound_statement(node.body)
            if _RESULT in self.lscope:
                break

    def _state(self) -> Any:
        handles: list[Any] = []
        take_apart(tl.tuple([as_argument(each) for each in self.lscope.values()]), handles)
        held = [each.data.tobytes() if hasattr(each, "data") else id(each) for each in handles]
        return held, self.builder.memory.checksums()

    def visit_While(self, node: ast.While) -> None:
        earlier = None
        for turn in itertools.count(1):
            if not self._holds(self._condition(node.test)):
                return
            self.visit_compound_statement(node.body)
            # A turn that changes nothing repeats for ever. Looking is dear, so it is done rarely.
            is_stuck = earlier is not None and earlier == self._state()
            earlier = self._state() if turn >= 16 and turn.bit_count() == 1 else None
            if turn % MOST_POLLS == 0:
                is_stuck = any(count >= MOST_POLLS for _, count in self.builder.polls.values())
            if is_stuck:
                self._move_to(node)
                raise Unsupported(WAITING)

    def visit_Return(self, node: ast.Return) -> None:
        self.lscope[_RESULT] = self.visit(node.value)

    def visit_AnnAssign(self, node: Any) -> Any:
        if self.visit(node.annotation) is tl.constexpr:  # the turn before may have defined it
            value = self.visit(node.value)
            if node.value is not None:
                self.lscope[node.target.id] = (
                    as_argument(value) if _RETURNS_CONSTANTS else tl.constexpr(value)
                )
                return None
        return super().visit_AnnAssign(node)

    # Names and calls

    def visit(self, node: ast.AST | None) -> Any:
        return None if node is None else ast.NodeVisitor.visit(self, node)

    def set_value(self, name: str, value: Any) -> None:
        self.lscope[name] = value

    def dereference_name(self, name: str) -> Any:
        if name in self.lscope:
            return self.lscope[name]
        scope = self.jit_fn.get_capture_scope()
        if name not in scope:
            return self.builtin_namespace[name]
        value = scope[name]
        if isinstance(value, ModuleType):
            return _MODULES.get(value.__name__, value)
        module = _MODULES.get(getattr(value, "__module__", ""))
        return getattr(module, value.__name__) if module else value

    def _move_to(self, node: Any) -> None:
        if not self._source.is_tritons and hasattr(node, "lineno"):
            self.builder.builder.site = self.file_name, self.begin_line + node.lineno

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        # The compiler has given its warnings, and a reduction's scalars are blocks only here.
        with warnings.catch_warnings(action="ignore"):
            return super().visit_BoolOp(node)

    def visit_Assert(self, node: ast.Assert) -> Any:
        self._move_to(node)
        return super().visit_Assert(node)

    def call_Function(self, node: ast.AST, function: Any, args: list[Any], kwargs: Any) -> Any:
        self._move_to(node)
        if any(function is each for each in _NO_EFFECT):
            return None
        if function is tl.map_elementwise:
            return map_lanes(self, *args, **kwargs)
        return super().call_Function(node, function, args, kwargs)

    def call_JitFunction(self, function: Any, args: Sequence[Any], kwargs: Any) -> Any:
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {name: as_argument(value) for name, value in bound.arguments.items()}
        return self._interpreter.call(function, arguments)

    # The compiler has already printed and asserted these.
    statically_implemented_functions = {  # noqa: RUF012
        **code_generator.CodeGenerator.statically_implemented_functions,
        **dict.fromkeys([tl.static_print, tl.static_assert], lambda self, node: None),
    }
