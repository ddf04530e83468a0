"""Inductor's precision: a fused kernel keeps all but its inputs and outputs in float32.

Which ops it would fuse is approximated: any chain of pointwise ops and reductions, through views.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import config
from torch._ops import OpOverload
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_map_only

from ... import native

aten = torch.ops.aten

_HALVES = (torch.float16, torch.bfloat16)
_CASTS = {aten._to_copy, torch.ops.prims.convert_element_type}
_REDUCTIONS = {aten.sum, aten.mean, aten.prod, aten.amax, aten.amin, aten.var, aten.std}
_REDUCTIONS |= {aten.linalg_vector_norm, aten._softmax, aten._log_softmax}
_VIEWS = {aten.view, aten._unsafe_view, aten.expand, aten.squeeze, aten.unsqueeze, aten.t}
_VIEWS |= {aten.permute, aten.transpose, aten.slice, aten.select, aten.alias, aten.detach}
# Their results depend on the dtype itself.
_KEEP_THEIR_DTYPE = {aten.nan_to_num, aten.nextafter}


def _dtype_of(node: Node) -> torch.dtype | None:
    value = node.meta.get("val")
    is_dense = isinstance(value, torch.Tensor) and value.is_cuda and value.layout == torch.strided
    return value.dtype if isinstance(value, torch.Tensor) and is_dense else None


def _is_fusible(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload) or op._schema.is_mutable or _dtype_of(node) is None:
        return False
    if op.overloadpacket in _CASTS:
        return _dtype_of(node.all_input_nodes[0]) is not None and "device" not in node.kwargs
    is_pointwise = torch.Tag.pointwise in op.tags and op.overloadpacket not in _KEEP_THEIR_DTYPE
    return is_pointwise or op.overloadpacket in _REDUCTIONS


def _is_view(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _VIEWS and node.target != aten.view.dtype


def _feeds_a_kernel(node: Node) -> bool:
    return any(_is_fusible(it) or (_is_view(it) and _feeds_a_kernel(it)) for it in node.users)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float32 if value in _HALVES else value
    return value.float() if value.dtype in _HALVES else value


def _in_registers(op: OpOverload) -> Callable[..., Any]:
    def fused(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True

        def compute() -> Any:
            __tracebackhide__ = True
            wide, named = tree_map_only((torch.Tensor, torch.dtype), _widened, (args, kwargs))
            if op.overloadpacket in (aten._softmax, aten._log_softmax):
                wide = (*wide[:2], False)  # half_to_float
            return op(*wide, **named)

        return native.run_uncounted(compute)

    return fused


def _stored(value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    __tracebackhide__ = True
    return value.to(dtype, copy=True)


def widen_chains(graph: Graph) -> None:
    if config.emulate_precision_casts:
        return
    wide: dict[Node, Node] = {}
    stores = []
    for node in list(graph.nodes):
        is_half = _dtype_of(node) in _HALVES
        continues = any(each in wide for each in node.all_input_nodes)
        if _is_view(node):
            if not (continues and _feeds_a_kernel(node)):
                continue
        elif not _is_fusible(node) or not (continues or (is_half and _feeds_a_kernel(node))):
            continue
        args, kwargs = map_arg((node.args, node.kwargs), lambda each: wide.get(each, each))
        op: Any = node.target
        with graph.inserting_before(node):
            is_reshape = op.overloadpacket in (aten.view, aten._unsafe_view)
            target = _in_registers(aten.reshape.default if is_reshape else op)
            computed = graph.call_function(target, args, kwargs)
        computed.stack_trace = node.stack_trace
        if is_half:
            wide[node] = computed
        if not _is_view(node):
            node.target, node.args, node.kwargs = _stored, (computed, _dtype_of(node)), {}
        stores.append(node)
    for node in reversed(stores):
        if not node.users:
            graph.erase_node(node)
