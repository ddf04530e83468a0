"""Compiled code's memory and time, from what Inductor's own scheduler would do."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from .... import native
from ....errors import reporter
from ....timing import kernels
from .plan import Plan, UnplannableError

# Ops that decompose, and the backward pass, make tensors that Dynamo's graph does not show.
_UNSEEN_GROWTH = 4


def _room_on(device: torch.device) -> float:
    total = reporter.current().settings.profile.memory
    if not torch.cuda.is_initialized():
        return total
    allowed = total * torch.cuda.get_per_process_memory_fraction(device)
    return allowed - torch.cuda.memory_allocated(device)


def _traced_bytes(tensor: torch.Tensor) -> int:
    size = tensor.numel() * tensor.element_size()
    return (size.node.hint or 0) if isinstance(size, torch.SymInt) else size


def is_wanted(graph: GraphModule) -> bool:
    """Planning is slow, so it is left out where it would change nothing that the user sees."""
    modules = (each for each in graph.modules() if isinstance(each, GraphModule))
    values = [node.meta.get("example_value") for each in modules for node in each.graph.nodes]
    tensors = [it for it in tree_leaves(values) if isinstance(it, torch.Tensor) and it.is_cuda]
    if not tensors:
        return False
    settings = reporter.current().settings
    if settings.shapes_only or settings.reports_memory or settings.memory is not None:
        return True
    if kernels.is_on():
        return True
    room = min(map(_room_on, {tensor.device for tensor in tensors}))
    return _UNSEEN_GROWTH * sum(map(_traced_bytes, tensors)) > room


def _reason(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UnplannableError):
            return str(cause)
        cause = cause.__cause__ or cause.__context__
    return f"Inductor raised {type(error).__name__}"


def plans_of(graph: GraphModule, inputs: Sequence[Any], ignore_shape_env: bool) -> dict[str, Plan]:
    """By role. There are none if Inductor fails."""
    counts_waits = native.set_counting_waits(False)  # Inductor folds constants on the device
    try:
        from . import tracing

        with kernels.muted():
            return native.run_uncounted(lambda: tracing.plans_of(graph, inputs, ignore_shape_env))
    except Exception as error:
        reporter.current().ledger.notify(
            "a compiled graph is counted op by op, and may need less memory and time on a GPU: "
            + _reason(error)
        )
        return {}
    finally:
        native.set_counting_waits(counts_waits)
