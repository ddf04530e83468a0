"""Calls that inductor accepts and CUDA's own kernels refuse.

Inductor takes most ops apart and writes the kernels itself, so it has any dtype, takes a 0-dim CPU
tensor as a scalar anywhere, and ignores the strides that a view would need.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.decomposition import select_decomp_table
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from ..triton import tuning

aten = torch.ops.aten
Decompositions = dict[Any, Callable[..., Any]]
_USUAL = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.bool}
_HALVES = (torch.float16, torch.bfloat16)
# CUDA's kernels for these convert a number or a 0-dim operand to half precision.
_ROUNDING_OPERANDS = {
    aten.mul.Tensor,
    aten.div.Tensor,
    aten.threshold.default,
    aten.threshold_backward.default,
}
# CUDA's kernels do no arithmetic in these. Each is computed in a dtype that holds all its values.
_WIDER = {
    torch.uint16: torch.int64,
    torch.uint32: torch.int64,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
}


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _is_unusual(tensors: list[torch.Tensor]) -> bool:
    dtypes = {tensor.dtype for tensor in tensors}
    return (
        not dtypes <= _USUAL
        or sum(dtype.is_floating_point for dtype in dtypes) > 1
        or len({tensor.device for tensor in tensors}) > 1
        or torch.are_deterministic_algorithms_enabled()
    )


def _if_unusual(decompose: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return decompose(*args, **kwargs) if _is_unusual(_tensors((args, kwargs))) else NotImplemented


def decompositions(given: Decompositions | None) -> Decompositions:
    """Inductor's, but only where they may matter: whole ops trace and run much faster."""
    return given or {
        op: functools.partial(_if_unusual, decompose)
        for op, decompose in select_decomp_table().items()
    }


def _elementwise(op: OpOverload, result: torch.Tensor) -> Callable[..., Any]:
    device, dtype = result.device, result.dtype

    def prepare(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, _WIDER.get(tensor.dtype), non_blocking=True)

    def elementwise(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        args, kwargs = tree_map_only(torch.Tensor, prepare, (args, kwargs))
        computed = op(*args, **kwargs)
        return computed.to(dtype) if dtype in _WIDER and torch.is_tensor(computed) else computed

    return elementwise


def _in_float32(op: OpOverload, dtype: torch.dtype) -> Callable[..., Any]:
    def in_float32(*args: Any) -> torch.Tensor:
        __tracebackhide__ = True
        return op(*tree_map_only(torch.Tensor, torch.Tensor.float, args)).to(dtype)

    return in_float32


def _would_round(node: Node, inputs: list[torch.Tensor], dtype: torch.dtype) -> bool:
    if node.target not in _ROUNDING_OPERANDS or dtype not in _HALVES:
        return False
    numbers = [each for each in node.args if isinstance(each, int | float)]
    return any(abs(each) > torch.finfo(dtype).max for each in numbers) or any(
        x.is_cuda and x.dim() == 0 and x.dtype != dtype for x in inputs
    )


def _is_elementwise(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload) or op._schema.is_mutable or op is aten.clone.default:
        return False
    return torch.Tag.pointwise in op.tags or op.name().startswith("aten::_foreach_")


def _launching(launch: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    def triton_kernel(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        # Inductor makes the tensors' device current, and tunes on copies of what is written.
        with torch.cuda.device(device), tuning.without_reruns():
            return launch(*args, **kwargs)

    return triton_kernel


def accept_more(graph: Graph) -> None:
    for node in graph.nodes:
        inputs = _tensors([each.meta.get("val") for each in node.all_input_nodes])
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif getattr(node.target, "__name__", "").startswith("triton_kernel_wrapper"):
            if gpus := [each.device for each in inputs if each.is_cuda]:
                node.target = _launching(node.target, gpus[0])
        elif _is_elementwise(node) and (results := _tensors(node.meta.get("val"))):
            is_odd = any(x.dtype in _WIDER or x.device != results[0].device for x in inputs)
            if is_odd and all(result.device == results[0].device for result in results):
                node.target = _elementwise(node.target, results[0])
            elif _would_round(node, inputs, results[0].dtype):
                node.target = _in_float32(node.target, results[0].dtype)
