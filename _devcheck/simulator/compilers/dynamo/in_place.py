"""Writes to a part of a graph's input touch only that part, as inductor arranges.

A traced graph copies the input, writes to the copy and copies all of it back. That would race with
a stream that uses only the other elements.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

aten = torch.ops.aten
_LAUNCH = "triton_kernel_wrapper_functional"
_VIEW_OF_SCATTER = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}


def _is_launch(node: Node) -> bool:
    return getattr(node.target, "__name__", "") == _LAUNCH


def _makes_no_view(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return not any(each.alias_info for each in node.target._schema.returns)
    source: Any = node.args[0] if node.target is operator.getitem else node
    return _is_launch(source) or (source is not node and _makes_no_view(source))


def _has_finished_with(user: Node, node: Node) -> bool:
    """Whether it comes first, and leaves no view of what it was given."""
    return user < node and _makes_no_view(user)


def _writers(copy: Node) -> list[tuple[Node, str]]:
    """The launches, and their parameters, that lead from an input to what is copied back."""
    (given, value), found = copy.args[:2], []
    assert isinstance(given, Node)
    while value is not given:
        if not (isinstance(value, Node) and value.target is operator.getitem):
            return []
        launch: Any = value.args[0]
        if not _is_launch(launch):
            return []
        name, arguments = str(value.args[1]), launch.kwargs["kwargs"]
        value = arguments[name]
        others = (user for user in value.users if user not in (launch, copy))
        if not all(_has_finished_with(user, launch) for user in others):
            return []
        if sum(each is value for each in arguments.values()) > 1:
            return []
        found.append((launch, name))
    return found if given.op == "placeholder" else []


def _without_copies(launch: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    def triton_kernel_wrapper_in_place(*, tensors_to_clone: list[str], **rest: Any) -> Any:
        __tracebackhide__ = True
        copied = [name for name in tensors_to_clone if name not in names]
        results = launch(tensors_to_clone=copied, **rest)
        return results | {name: rest["kwargs"][name] for name in names}

    return triton_kernel_wrapper_in_place


def _is_view(node: Any, view: Node) -> bool:
    """Whether it is `view`, or takes the same view of the same tensor."""
    if node is view or view.op == "placeholder":
        return node is view
    is_same_call = (node.target, node.args[1:]) == (view.target, view.args[1:])
    return is_same_call and _is_view(node.args[0], view.args[0])  # type: ignore[arg-type]


def _copied_like(model: torch.Tensor, source: torch.Tensor, *options: bool) -> torch.Tensor:
    """aten.copy reads the whole storage of its first argument."""
    __tracebackhide__ = True
    return torch.empty_like(model).copy_(source, *options)


def _narrow_to_the_view(graph: Graph, copy: Node) -> None:
    """From x.copy_(slice_scatter(x, part, ...)) to x[...].copy_(part), for each level of views."""
    target: Any
    scatter: Any
    target, scatter = copy.args[:2]
    while getattr(scatter, "target", None) in _VIEW_OF_SCATTER and len(scatter.users) == 1:
        whole, part, *place = scatter.args
        if scatter.kwargs or not (_is_view(whole, target) and _makes_no_view(part)):
            return
        copy.replace_all_uses_with(target)
        with graph.inserting_before(copy):
            target = graph.call_function(_VIEW_OF_SCATTER[scatter.target], (target, *place))
        target.meta.update(copy.meta, val=part.meta["val"])
        copy.args, copy.meta["val"] = (target, part), part.meta["val"]
        graph.erase_node(scatter)
        if part.target is aten.copy.default and len(part.users) == 1:
            part.target = _copied_like
        scatter = part


def write_inputs_directly(graph: Graph) -> None:
    written: dict[Node, list[str]] = {}
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        # What escapes or is saved for the backward pass must not become the input itself.
        users = getattr(copy.args[1], "users", ())
        if all(it is copy or _has_finished_with(it, copy) for it in users) and (
            writers := _writers(copy)
        ):
            for launch, name in writers:
                written.setdefault(launch, []).append(name)
            copy.replace_all_uses_with(copy.args[0])
            graph.erase_node(copy)
        elif getattr(copy.args[0], "op", None) == "placeholder":
            _narrow_to_the_view(graph, copy)
    for launch, names in written.items():
        launch.target = _without_copies(launch.target, names)  # type: ignore[arg-type]
