"""Calls that Inductor leaves as they are, under names that both traces of a graph agree on."""

import torch
from torch._ops import OpOverload
from torch.fx import Node

TRITON_KERNEL, TRANSFER = "a Triton kernel", "a transfer"
_BUILT_IN = ("aten", "prims", "inductor", "inductor_prims", "rngprims")
_WRAPPERS = ("auto_functionalized", "with_effects")
_CONVERSIONS = (torch.ops.aten._to_copy.default, torch.ops.prims.device_put.default)


def name_of_op(op: OpOverload) -> str | None:
    if op.namespace in _BUILT_IN:
        return None
    # Inductor may turn a call into its in-place or out= form.
    return op._schema.name.removesuffix("_out").removesuffix("_")


def name_of_node(node: Node) -> str | None:
    name = getattr(node.target, "__name__", "")
    if name.startswith("triton_kernel_wrapper"):
        return TRITON_KERNEL
    if node.target in _CONVERSIONS:
        values = (each.meta.get("val") for each in (*node.all_input_nodes, node))
        devices = {value.device for value in values if isinstance(value, torch.Tensor)}
        return TRANSFER if len(devices) > 1 else None
    candidates = node.args[:2] if name.startswith(_WRAPPERS) else (node.target,)
    return next((name_of_op(op) for op in candidates if isinstance(op, OpOverload)), None)
