"""A launch: its arguments are checked as by Triton's launcher, and its programs are run."""

import copy
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.compiler import ASTSource
from triton.runtime import _allocation
from triton.runtime.jit import TensorWrapper

from _devcheck.blame.explainer import Operand
from _devcheck.support.cuda_abi import GRID
from _devcheck.timing.work import Work

from ... import native
from ...errors import misplacement, reporter, unsupported_calls
from ...timing import kernels
from . import faults, tuning
from .builder import Builder
from .evaluator import Interpreter, Source, as_argument, line_before, tuple_like
from .formats import POINTER, Value
from .stops import Faulted, Unsupported


def _tensor_in(argument: Any) -> Any:
    return argument.base if isinstance(argument, TensorWrapper) else argument


def _pointers(name: str, kind: Any, argument: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, tuple):
        for index, parts in enumerate(zip(kind, argument, strict=True)):
            yield from _pointers(f"{name}[{index}]", *parts)
    elif kind.startswith("tensordesc"):
        yield name, _tensor_in(argument.base)
    elif kind.startswith("*"):
        yield name, _tensor_in(argument)


def _frozen(argument: Any) -> Any:
    """As a graph keeps it."""
    if isinstance(argument, tuple):
        members = map(_frozen, argument)
        return argument._make(members) if hasattr(argument, "_make") else tuple(members)
    if isinstance(argument, torch.Tensor):
        return native.frozen(argument)
    # A descriptor has one too.
    if isinstance(getattr(argument, "base", None), torch.Tensor | TensorWrapper):
        argument = copy.copy(argument)
        argument.base = _frozen(argument.base)
    return argument


def _work(builder: Builder, programs: int) -> Work:
    """`programs` is for how many each of those that ran stands."""
    precision = {1: "float8", 2: "float16", 8: "float64"}.get(builder.factor_bytes, "tf32")
    size = builder.memory.bytes_moved(programs)
    return Work("Triton kernel", size, builder.flops * programs, precision * bool(builder.flops))


class Launcher:
    """One specialisation of one kernel. What the compiler made of it is never run."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata
        self._name, self._op = metadata.name, f"triton::{metadata.name}"
        self._sources: dict[int, Source] = {}

    def __call__(self, *call: Any) -> None:
        __tracebackhide__ = True
        grid, stream = tuple(map(operator.index, call[:3])), call[3]
        (description, on_entry, on_exit), arguments = call[6:9], call[9:]
        if not isinstance(self._source, ASTSource) or self._source.fn.is_gluon():
            feature = "a kernel that is written in Gluon or given as compiler IR"
            raise reporter.current().not_simulated(feature, self._op)
        if scratch := self._metadata.global_scratch_size:
            self._allocate(scratch * self._metadata.num_ctas * int(np.prod(grid)), stream)
        if on_entry:
            on_entry(description)
        with torch._C.DisableTorchFunction():
            device = torch.device("cuda", torch.cuda.current_device())
            self._check_placement(arguments, device)
            if all(grid) and not tuning.is_dry_run():
                self._check_grid(grid)
                self._run(grid, arguments, device)
        if on_exit:
            on_exit(description)

    def _allocate(self, size: int, stream: int) -> None:
        __tracebackhide__ = True
        allocator = _allocation._allocator.get()
        try:
            allocator(size, self._metadata.global_scratch_align, stream)
        except RuntimeError as error:
            if isinstance(allocator, _allocation.NullAllocator):
                problem = "it needs scratch memory on this GPU, and no allocator is set"
                unsupported_calls.refuse(
                    self._op, str(error), "call triton.set_allocator()", problem
                )
            raise

    def _tensors(self, arguments: Sequence[Any]) -> Iterator[tuple[str, torch.Tensor]]:
        for (name, kind), argument in zip(self._source.signature.items(), arguments, strict=True):
            for part, tensor in _pointers(name, kind, argument):
                if isinstance(tensor, torch.Tensor) and tensor.data_ptr():
                    yield part, tensor

    def _check_placement(self, arguments: Sequence[Any], device: torch.device) -> None:
        __tracebackhide__ = True
        for name, tensor in self._tensors(arguments):
            if tensor.device != device and not (tensor.is_cpu and tensor.is_pinned()):
                self._misplaced(Operand(name, tensor), device)

    def _misplaced(self, operand: Operand, device: torch.device) -> None:
        __tracebackhide__ = True
        hint = None
        if operand.tensor.is_cuda:
            guard = f"with torch.cuda.device({operand.tensor.device.index}):"
            hint = f"Triton uses the current device; launch it under `{guard}`"
        words = "Pointer argument cannot be accessed from Triton (cpu tensor?)"
        misplacement.misplaced_operand(
            self._op, operand, device, f"but is launched on {device}", words, ValueError, hint
        )

    def _check_grid(self, grid: Sequence[int]) -> None:
        __tracebackhide__ = True
        if any(not 0 < size <= limit for size, limit in zip(grid, GRID, strict=True)):
            unsupported_calls.refuse(
                self._op,
                "Triton Error [CUDA]: invalid argument",
                "put the largest count on the grid's first axis",
                f"its grid is {tuple(grid)}, and CUDA's largest is {tuple(GRID)}",
            )

    def _run(self, grid: Sequence[int], arguments: Sequence[Any], device: torch.device) -> None:
        __tracebackhide__ = True
        kernel = self._source.fn
        with native.AccessScope(self._op, device) as scope, np.errstate(all="ignore"):
            if scope.wants_rerun:
                kept = _frozen(tuple(arguments))
                scope.rerun_with(lambda: self._run(grid, kept, device), opens_scope=True)
            if scope.is_captured:
                for _, tensor in self._tensors(arguments):
                    scope.read(tensor)  # so that the graph knows its inputs
                return
            builder = Builder(self._name, self._metadata, scope)
            builder.site = kernel.fn.__code__.co_filename, line_before(kernel) + 1
            builder.set_grid_dim(*grid)
            interpreter = Interpreter(builder, self._sources)
            try:
                variables = self._bind(interpreter, arguments)
                tensors = [tensor for _, tensor in self._tensors(arguments)]
                is_made_up = any(map(native.is_made_up, tensors))
                # One program is enough to show which tensors the kernel writes.
                is_skipped = is_made_up and any(map(native.is_unbacked, tensors))
                for z, y, x in itertools.product(
                    *map(range, (1, 1, 1) if is_skipped else reversed(grid))
                ):
                    builder.begin_program((x, y, z))
                    interpreter.call(kernel, variables)
                if kernels.is_on():
                    programs = math.prod(grid) if is_skipped else 1
                    kernels.in_scope(scope, self._name, _work(builder, programs))
                for tensor in builder.memory.written() if is_made_up else ():
                    if is_skipped:
                        tensor.data.copy_(native.make_up(tensor))
                    native.set_made_up(tensor, True)
                return
            except Faulted as stop:
                error, cause = stop.args[0], None
            except Unsupported as stop:
                error, cause = faults.unsupported(builder, stop.args[0]), None
            except MemoryError:
                raise
            except Exception as failure:  # the compiler took this source, so the fault is ours
                error, cause = faults.unsupported(builder, "the operation on this line"), failure
            finally:
                builder.memory.declare()
                builder.memory.close()
        raise error from cause

    def _bind(self, interpreter: Interpreter, arguments: Sequence[Any]) -> dict[str, Any]:
        names, constants = self._source.fn.arg_names, self._source.constants
        semantic, builder = interpreter.semantic, interpreter.recorder.builder

        def pointer(name: str, dtype: Any, given: Any) -> Any:
            if isinstance(given := _tensor_in(given), torch.Tensor):
                data = np.array([builder.memory.pointer_to(name, given)], POINTER)
            else:
                address = given.data_ptr() if hasattr(given, "data_ptr") else given or 0
                data = builder.memory.pointers_at(np.array([address], POINTER))
            return tl.tensor(Value(data, dtype.to_ir(builder)), dtype)

        def bind(path: tuple[int, ...], name: str, kind: Any, given: Any) -> Any:
            if path in constants:
                return as_argument(constants[path])
            if isinstance(kind, tuple):
                parts = enumerate(zip(kind, given, strict=True))
                return tuple_like(
                    given, [bind((*path, i), f"{name}[{i}]", *part) for i, part in parts]
                )
            dtype = tl.str_to_ty(kind, None)
            if kind.startswith("tensordesc"):
                base = pointer(name, tl.pointer_type(dtype.block_type.element_ty), given.base)
                block = [tl.constexpr(size) for size in given.block_shape]
                return semantic.make_tensor_descriptor(
                    base, given.shape, given.strides, block, given.padding
                )
            if dtype.is_ptr():
                return pointer(name, dtype, given)
            constant: Callable[[Any], Value] = getattr(builder, f"get_{dtype.name}")
            return tl.tensor(constant(given), dtype)

        scope = {
            names[path[0]]: as_argument(value)
            for path, value in constants.items()
            if len(path) == 1
        }
        for (name, kind), given in zip(self._source.signature.items(), arguments, strict=True):
            scope[name] = bind((names.index(name),), name, kind, given)
        return scope
