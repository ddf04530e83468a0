"""What Inductor refuses of flex attention on CUDA, though eager mode and the CPU take it."""

import copy

import torch
from torch._inductor.exc import InductorError, LoweringException
from torch.fx import GraphModule, Node

from ... import origins
from ...errors import reporter
from .source_lines import site_of

_SMALLEST_HEAD = 16  # that tl.dot takes


def _refusal(node: Node, words: str, problem: str, hint: str) -> Exception:
    def as_inductor_raises(text: str) -> Exception:
        return InductorError(
            LoweringException(NotImplementedError(text), node.target, [], {}), None
        )

    active = reporter.current()
    finding = active.here("unsupported-call", f"compiled flex_attention {problem}", hint=hint)
    finding = active.within(finding, site_of(node), origins.COMPILED_CALL)
    return active.error(as_inductor_raises, words, finding)


def _check_heads(node: Node, query: torch.Tensor, value: torch.Tensor) -> None:
    __tracebackhide__ = True
    of_query, of_value = query.size(-1), value.size(-1)
    if of_query < _SMALLEST_HEAD or of_value < _SMALLEST_HEAD:
        raise _refusal(
            node,
            "NYI: embedding dimension of the query, key, and value must be "
            f"at least {_SMALLEST_HEAD} but got E={of_query} and Ev={of_value}",
            f"needs heads of {_SMALLEST_HEAD} or more on CUDA, and got {of_query} for the query "
            f"and {of_value} for the value",
            f"pad the heads with zeros to {_SMALLEST_HEAD}, and pass the unpadded head's scale",
        )


def _check_gradients(node: Node, joint: GraphModule) -> None:
    from torch._inductor.kernel.flex.flex_attention import validate_joint_graph  # a slow import

    __tracebackhide__ = True
    graph = copy.deepcopy(joint).graph
    graph.eliminate_dead_code()
    try:
        validate_joint_graph(graph)
    except NotImplementedError as error:
        problem = "cannot index twice into one tensor that needs a gradient"
        raise _refusal(node, str(error), problem, "index a clone the second time") from None


def check(module: GraphModule) -> None:
    __tracebackhide__ = True
    ops = torch.ops.higher_order
    for node in module.graph.nodes:
        is_flex = node.target is ops.flex_attention or node.target is ops.flex_attention_backward
        if not (is_flex and node.args[0].meta["val"].is_cuda):
            continue
        if node.target is ops.flex_attention:
            _check_heads(node, node.args[0].meta["val"], node.args[2].meta["val"])
        else:
            _check_gradients(node, getattr(module, node.args[8].target))
