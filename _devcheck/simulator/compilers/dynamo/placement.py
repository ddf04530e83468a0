"""Tensors on different devices, which Dynamo meets as fake tensors before anything has run."""

import dataclasses
import re
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_map

from _devcheck.blame.explainer import Operand, describe_tensor
from _devcheck.blame.hints import Evidence
from _devcheck.blame.origin import Origin
from _devcheck.findings.record import Finding

from ... import origins
from ...errors import misplacement, recognition, reporter
from ...patching import Patch
from .source_lines import site_of

_MISMATCH = re.compile(r"same device|FakeTensor Device Propagation|different devices")
# Dynamo may yet fall back to eager mode, so the finding waits in this attribute of the exception.
_PENDING = "_devcheck_pending"


def finding_behind(error: BaseException) -> Finding | None:
    pending = (vars(each).get(_PENDING) for each, _ in recognition.chain(error))
    return next(filter(None, pending), None)


def _fake(node: Node) -> Any:
    return node.meta.get("example_value")


def _tensor_inputs(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if isinstance(_fake(each), torch.Tensor)]


def _first_ancestor(node: Node) -> Node:
    """On the same device."""
    while parents := [p for p in _tensor_inputs(node) if _fake(p).device == _fake(node).device]:
        node = max(parents, key=lambda parent: _fake(parent).dim() > 0)
    return node


def _misplaced(node: Node) -> tuple[Node, torch.device] | None:
    inputs = [each for each in _tensor_inputs(node) if _fake(each).is_cuda or _fake(each).is_cpu]
    for candidates in (
        [each for each in inputs if _fake(each).is_cuda or _fake(each).dim()],
        inputs,
    ):
        if len({_fake(each).device for each in candidates}) > 1:
            operands = [Operand(str(i), _fake(each)) for i, each in enumerate(candidates)]
            operand, wanted = reporter.current().explainer.choose(operands)
            return candidates[int(operand.name)], wanted
    return None


def _explain(node: Node, culprit: Node, wanted: torch.device) -> Finding:
    active, tensor, ancestor = reporter.current(), _fake(culprit), _first_ancestor(culprit)
    op = getattr(node.target, "__name__", str(node.target))
    message = f"{op} got a tensor on {tensor.device}, the rest on {wanted}"
    finding = active.within(
        active.here("device-mismatch", message), site_of(node), origins.COMPILED_CALL
    )
    explainer, frames = active.explainer, misplacement.live_frames()
    given = getattr(ancestor.meta.get("grapharg"), "example", None)
    if isinstance(given, torch.Tensor):
        return explainer.blame(finding, Operand("", given), wanted, frames).finding
    origin = Origin(site_of(culprit), site_of(ancestor))
    blamed = explainer.culprit_at(origin, str(tensor.device), describe_tensor(tensor))
    evidence = Evidence(tensor.device, wanted, origin, frames=frames)
    return explainer.with_hint(dataclasses.replace(finding, culprit=blamed), evidence)


def _move(node: Node, operand: Node, device: torch.device) -> torch.Tensor:
    with node.graph.inserting_before(node):
        moved = node.graph.call_method("to", (operand, device))
    moved.meta = {"example_value": _fake(operand).to(device), "stack_trace": node.stack_trace}
    node.replace_input_with(operand, moved)
    return _fake(moved)


def _is_in_place(node: Node) -> bool:
    name = getattr(node.target, "__name__", str(node.target))
    is_operator = getattr(node.target, "__module__", "") == "_operator"
    return bool(re.fullmatch("setitem|i(?!s_|ndex|nv)\\w+" if is_operator else ".*[^_]_", name))


def install() -> None:
    @Patch("torch._dynamo.utils:run_node", "explaining a device mismatch in compiled code").wrap
    def run_node(
        original: Any, tracer: Any, node: Node, args: Any, kwargs: Any, module: Any
    ) -> Any:
        __tracebackhide__ = True
        try:
            return original(tracer, node, args, kwargs, module)
        except RuntimeError as error:
            if not (
                _MISMATCH.search(recognition.message_of(error)) and (found := _misplaced(node))
            ):
                raise
            (culprit, wanted), active = found, reporter.current()
            with (
                torch._C.DisableTorchFunction(),
                torch.utils._python_dispatch._disable_current_modes(),
            ):
                finding = _explain(node, culprit, wanted)
                is_tolerated = active.screen(finding) is not finding
            if not (is_tolerated or active.carries_on_after(finding.kind)):
                vars(error)[_PENDING] = finding
                raise
        if not is_tolerated:
            active.ledger.add(finding)
        if _is_in_place(node) and culprit is node.args[0]:  # it must stay where it is
            wanted = _fake(culprit).device
            culprit = next(each for each in _tensor_inputs(node) if _fake(each).device != wanted)
        before, after = _fake(culprit), _move(node, culprit, wanted)
        args, kwargs = tree_map(lambda each: after if each is before else each, (args, kwargs))
        return torch._dynamo.utils.run_node(tracer, node, args, kwargs, module)
