"""Where the buffers of the graph that is being lowered lie, and how large they are."""

from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .plan import Block, Operand, Size, Sizes, Symbols, UnplannableError


def plain(number: Any) -> Size:
    number = number.node.expr if isinstance(number, torch.SymInt) else sympy.sympify(number)
    size = V.graph.sizevars.simplify(number)
    if free_unbacked_symbols(size):
        raise UnplannableError("its sizes depend on data")
    return int(size) if size.is_number else size


def traced_symbols() -> Symbols:
    shapes = V.graph.sizevars.shape_env
    traced = shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    return {symbol: int(value) for symbol, value in traced.items() if value.is_Integer}


def hint(size: Size) -> int:
    """Its value in the call that was traced."""
    return size if isinstance(size, int) else Sizes(traced_symbols()).of(size)


def is_tensor(value: Any) -> bool:
    return isinstance(value, ir.IRNode) and value.has_tensor_output()


def operand(tensor: Any) -> Operand:
    sizes, strides = (tuple(map(plain, it)) for it in (tensor.get_size(), tensor.get_stride()))
    return Operand(sizes, strides, tensor.get_dtype())


def owner_of(name: str) -> str:
    """The buffer whose memory this one is a view of, or changes."""
    while (buffer := V.graph.name_to_buffer.get(name)) is not None:
        others = [*buffer.get_mutation_names(), *buffer.get_inputs_that_alias_output()]
        if not others:
            break
        name = others[0]
    return name


def block_of(owner: str) -> Block | None:
    """None unless it is a tensor on a GPU."""
    buffer = V.graph.graph_inputs_original.get(owner) or V.graph.name_to_buffer.get(owner)
    if not isinstance(buffer, ir.Buffer) or not isinstance(layout := buffer.layout, ir.Layout):
        return None
    if layout.device.type != "cuda":
        return None
    return Block(owner, layout.device.index, plain(layout.storage_size() * layout.dtype.itemsize))
