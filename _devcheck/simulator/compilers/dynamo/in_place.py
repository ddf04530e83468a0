"""Triton kernels that write a graph's input do so in place, as inductor arranges.

A traced graph copies the input, launches on the copy and copies all of it back. That would race
with a stream that uses only elements which the kernel leaves alone.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

_LAUNCH = "triton_kernel_wrapper_functional"


def _is_launch(node: Node) -> bool:
    return getattr(node.target, "__name__", "") == _LAUNCH


def _has_finished_with(user: Node, node: Node) -> bool:
    """Whether it comes first, and leaves no view of what it was given."""
    makes_no_view = isinstance(user.target, OpOverload) and not any(
        each.alias_info for each in user.target._schema.returns
    )
    return user < node and (makes_no_view or _is_launch(user))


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


def write_inputs_directly(graph: Graph) -> None:
    written: dict[Node, list[str]] = {}
    for copy in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        # What escapes or is saved for the backward pass must not become the input itself.
        users = getattr(copy.args[1], "users", ())
        if all(it is copy or _has_finished_with(it, copy) for it in users) and (
            writers := _writers(copy)
        ):
            for launch, name in writers:
                written.setdefault(launch, []).append(name)
            copy.replace_all_uses_with(copy.args[0])
            graph.erase_node(copy)
    for launch, names in written.items():
        launch.target = _without_copies(launch.target, names)  # type: ignore[arg-type]
