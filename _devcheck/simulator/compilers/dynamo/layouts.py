"""A traced graph relies on the strides that fake kernels promised, and inductor checks them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import config
from torch._ops import OpOverload
from torch.fx import Graph, Node

from _devcheck.findings.record import Finding

from ...errors import reporter

aten = torch.ops.aten
Numbers = tuple[int, ...]
_READ_STRIDES = (aten.as_strided.default, aten.as_strided_scatter.default)
# Here these run other kernels than on a GPU, so a difference would prove nothing.
_STOOD_IN_FOR = ("aten", "prims", "bitsandbytes")


def _with_strides(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    pairs = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size == 1 or actual == traced for size, actual, traced in pairs) or 0 in strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _mismatch(op: OpOverload, tensor: torch.Tensor, sizes: Numbers, strides: Numbers) -> Finding:
    what, actual, promised = "strides", tensor.stride(), strides
    if tensor.shape != sizes:
        what, actual, promised = "sizes", tuple(tensor.shape), sizes
    return reporter.current().here(
        "fake-mismatch",
        f"{op.name()} returned {what} {actual}, and its fake kernel promised {promised}",
        op.name(),
        "make every kernel and the fake agree; torch.library.opcheck compares them",
    )


def _checker(op: OpOverload) -> Callable[..., None]:
    def check_layout(tensor: torch.Tensor, sizes: Numbers, strides: Numbers) -> None:
        __tracebackhide__ = True
        if 0 in sizes:
            return
        try:
            torch._C._dynamo.guards.assert_size_stride(tensor, sizes, strides, f"torch.ops.{op}")
        except AssertionError as error:
            finding = _mismatch(op, tensor, sizes, strides)
            raise reporter.current().error(AssertionError, str(error), finding) from None

    return check_layout


def _python_op(node: Node) -> OpOverload | None:
    """The custom op that the node calls, if the kernel that runs here is the one a GPU runs."""
    is_wrapped = getattr(node.target, "__name__", "").startswith("auto_functionalized")
    op = node.args[0] if is_wrapped else node.target
    if not isinstance(op, OpOverload) or op.namespace in _STOOD_IN_FOR:
        return None
    keys = ("CUDA", "CompositeExplicitAutograd")
    name = op.name().replace("::", "/")
    return op if any(f"{name}/{key}" in torch.library._impls for key in keys) else None


def _tensor_of(node: Node) -> torch.Tensor | None:
    value = node.meta.get("val")
    return value if isinstance(value, torch.Tensor) and value.layout == torch.strided else None


def _at_run_time(graph: Graph, numbers: Sequence[Any]) -> Any:
    """An argument that holds these sizes or strides, or None if they depend on data."""
    terms = sympy.Tuple(*[n.node.expr if isinstance(n, torch.SymInt) else n for n in numbers])
    symbols = list(terms.free_symbols)
    if not symbols:
        return tuple(map(int, terms))
    given = {
        value.node.expr: node
        for node in graph.find_nodes(op="placeholder")
        if isinstance(value := node.meta.get("val"), torch.SymInt)
    }

    def evaluate(*values: int) -> tuple[int, ...]:
        return tuple(
            map(int, terms.xreplace(dict(zip(symbols, map(sympy.Integer, values), strict=True))))
        )

    if given.keys() >= set(symbols):
        return graph.call_function(evaluate, tuple(given[symbol] for symbol in symbols))
    return None


def _conform_inputs(graph: Graph, node: Node) -> None:
    for operand in node.all_input_nodes:
        if operand.op == "call_function" and (traced := _tensor_of(operand)) is not None:
            with graph.inserting_before(node):
                if strides := _at_run_time(graph, traced.stride()):
                    conformed = graph.call_function(_with_strides, (operand, strides))
                    conformed.meta = dict(operand.meta)
                    node.replace_input_with(operand, conformed)


def _check_results(graph: Graph, node: Node, op: OpOverload) -> None:
    parts = [user for user in node.users if user.target is operator.getitem]
    if node.target is not op:  # the op's results are followed by what it has changed
        parts = [part for part in parts if part.args[1] in range(len(op._schema.returns))]
    for result in [node, *parts]:
        if (traced := _tensor_of(result)) is not None:
            with graph.inserting_before(result.next):
                layout = [_at_run_time(graph, each) for each in (traced.shape, traced.stride())]
                if None not in layout:
                    graph.call_function(
                        _checker(op), (result, *layout)
                    ).stack_trace = node.stack_trace


def hold_to_traced(graph: Graph) -> None:
    for node in list(graph.nodes):
        op = _python_op(node)
        if op or node.target in _READ_STRIDES:
            _conform_inputs(graph, node)
        if op and config.size_asserts:
            _check_results(graph, node, op)
