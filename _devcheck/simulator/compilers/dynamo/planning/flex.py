"""Flex attention's kernels, as the closest of PyTorch's own."""

from typing import Any

import torch
from torch._inductor.virtualized import V

from . import buffers
from .plan import LibraryCall, Operand

aten = torch.ops.aten


def _operand(node: Any) -> Operand:
    value = node.meta["val"]
    sizes, strides = (tuple(map(buffers.plain, it)) for it in (value.shape, value.stride()))
    return Operand(sizes, strides, value.dtype)


def _is_causal(block_mask: tuple[Any, ...]) -> bool:
    """Which blocks are skipped is data. A mask that relates query to key is taken to skip half."""
    mask = getattr(V.graph.module, block_mask[-1].target)
    query, key = mask.graph.find_nodes(op="placeholder")[2:4]
    return bool(query.users and key.users)


def as_attention(template: Any, device: int) -> LibraryCall | None:
    ops = torch.ops.higher_order
    calls = {node.target: node for node in template.origins}
    if node := calls.get(ops.flex_attention_backward):
        query, key, value, out, sums, gradient = map(_operand, node.args[:6])
        lengths = query.sizes[2], key.sizes[2]
        args = (gradient, query, key, value, out, sums, None, None, *lengths, 0.0)
        op = aten._scaled_dot_product_flash_attention_backward.default
        args_of_mask = (_is_causal(node.args[9]), None, None)
        return LibraryCall(op, device, (*args, *args_of_mask), {}, (query, key, value))
    if node := calls.get(ops.flex_attention):
        query, key, value = map(_operand, node.args[:3])
        out = Operand((*query.sizes[:3], value.sizes[3]), query.strides, query.dtype)
        op = aten._scaled_dot_product_flash_attention.default
        options = (0.0, _is_causal(node.args[4]), False)
        return LibraryCall(op, device, (query, key, value, *options), {}, (out,))
    return None
