"""What one node of Inductor's scheduler asks of the GPU."""

import collections
import math
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.dependencies import MemoryDep
from torch._inductor.scheduler import NopKernelSchedulerNode
from torch._inductor.utils import get_fused_kernel_name
from torch._inductor.virtualized import V
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map

from . import buffers, flex, opaque
from .plan import FusedKernel, LibraryCall, OpaqueCall, Operand, Size, UnplannableError, Work

_STORAGE_CHANGES = (ir.ResizeStorageBytes, ir.SetSourceTensorKernel)
# About how many instructions an op of a fused loop takes, where that is not one. Each random
# number has ten rounds of Philox to itself.
_INSTRUCTIONS = {
    name: count
    for count, names in (
        (0, "constant index_expr"),
        (8, "exp exp2 log log2 sigmoid sqrt rsqrt reciprocal truediv"),
        (20, "tanh erf erfc sin cos tan pow log1p expm1"),
        (64, "rand randint64"),
        (100, "randn"),
    )
    for name in names.split()
}


def _elements(access: MemoryDep) -> sympy.Expr:
    used = access.index.free_symbols
    loops = access.ranges.items()
    return math.prod(size for loop, size in loops if loop in used or access.is_indirect())


def _bytes(accesses: Iterable[Any], in_registers: set[str]) -> Size:
    """What is accessed twice comes from the cache the second time."""
    totals: dict[str, Any] = collections.defaultdict(int)
    for access in set(accesses):
        if isinstance(access, MemoryDep) and access.name not in in_registers:
            size = _elements(access) * V.graph.get_dtype(access.name).itemsize
            totals[buffers.owner_of(access.name)] += size
    moved: Size = 0
    for owner, total in totals.items():
        if block := buffers.block_of(owner):
            moved += min(buffers.plain(total), block.bytes, key=buffers.hint)
    return moved


def _instructions(part: Any) -> sympy.Expr:
    counts = part._body.op_counts if part._body is not None else {}  # a template has no loop
    each = sum(_INSTRUCTIONS.get(name, 1) * count for name, count in counts.items())
    return each * math.prod(math.prod(sizes) for sizes in part.get_ranges())


def _fused_kernel(node: Any, device: int, in_registers: set[str]) -> FusedKernel:
    parts = node.get_nodes()
    reads = [access for part in parts for access in part.read_writes.reads]
    writes = [access for part in parts for access in part.read_writes.writes]
    is_reduction = any(part.is_reduction() for part in parts)
    kind = "for" if node.is_foreach() else "red" if is_reduction else "poi"
    return FusedKernel(
        f"triton_{kind}_{get_fused_kernel_name(parts, 'original_aten')}",
        device,
        _bytes(reads, set(node.get_buffer_names())),
        _bytes(writes, in_registers),
        is_reduction,
        buffers.plain(sum(map(_instructions, parts))),
    )


def _argument(value: Any) -> Any:
    if isinstance(value, ir.IRNode):
        return buffers.operand(value) if value.has_tensor_output() else None
    return buffers.plain(value) if isinstance(value, sympy.Expr) else value


def _in_order(op: OpOverload, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Moves to `args` what the dispatcher would pass by position."""
    for parameter in op._schema.arguments[len(args) :]:
        if not parameter.kwarg_only:
            args.append(kwargs.pop(parameter.name, parameter.default_value))
    return tuple(args)


def _library_call(kernel: Any, op: OpOverload, device: int) -> LibraryCall:
    if isinstance(kernel, ir.FallbackKernel):
        args, kwargs = kernel.unflatten_args(kernel.inputs, kernel.constant_args)
        results = tree_leaves(kernel.outputs) or [kernel]
    else:
        args, kwargs, results = [*kernel.inputs, *kernel.constant_args], {}, [kernel]
    if op._overloadname == "out" and "default" in op.overloadpacket.overloads():
        op = op.overloadpacket.default
    args, kwargs = tree_map(_argument, (list(args), {**kwargs, **kernel.kwargs}))
    operands = tuple(it for it in map(_argument, results) if isinstance(it, Operand))
    return LibraryCall(op, device, _in_order(op, args, kwargs), kwargs, operands)


def _scatter(kernel: Any, device: int) -> FusedKernel:
    """ATen's kernel, whose arguments Inductor keeps in a form of its own."""
    sizes = [it.get_numel() * it.get_dtype().itemsize for it in kernel.inputs[1:]]
    read, written = buffers.plain(sum(sizes)), max(map(buffers.plain, sizes), key=buffers.hint)
    return FusedKernel(kernel.get_kernel_name(), device, read, written, is_reduction=False)


def _external(kernel: Any, device: torch.device | None) -> Work:
    if kernel.get_subgraphs():
        raise UnplannableError("it has control flow or a nested region")
    if isinstance(kernel, _STORAGE_CHANGES):
        raise UnplannableError("it resizes or replaces a storage")
    if isinstance(kernel, ir.MultiOutput):
        return None
    if isinstance(kernel, ir.UserDefinedTritonKernel):
        return OpaqueCall(opaque.TRITON_KERNEL)
    if isinstance(kernel, ir.DeviceCopy):
        return OpaqueCall(opaque.TRANSFER)
    op = kernel.op_overload or getattr(kernel.fx_node, "target", None)
    if not isinstance(op, OpOverload):
        return None
    if name := opaque.name_of_op(op):
        return OpaqueCall(name)
    if device is None or device.type != "cuda" or op.is_view:
        return None
    if isinstance(kernel, ir.IndexPutFallback | ir.ScatterFallback):
        return _scatter(kernel, device.index)
    return _library_call(kernel, op, device.index)


def of(node: Any, in_registers: set[str]) -> Work:
    """`in_registers` are the buffers that are never stored."""
    device = node.get_device()
    if node.is_extern():
        return _external(node.node, device)
    if device is None or device.type != "cuda" or isinstance(node, NopKernelSchedulerNode):
        return None
    if node.is_template() and (call := flex.as_attention(node.get_template_node(), device.index)):
        return call
    return _fused_kernel(node, device.index, in_registers)
