"""``audit()``: from its arguments to a sample that a child process can call."""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from _devcheck.support.simulation_state import is_simulating

from .._outputs import HostOutputs, host_paths, positional_names
from . import children
from .auditor import Auditor
from .result import AuditCase, AuditResult
from .trial import OpReference, Trial


def has_real_gpu() -> bool:
    return not is_simulating() and torch.cuda.is_available()


def _as_operator(op: Any, kwargs: Mapping[str, Any]) -> torch._ops.OpOverload | None:
    if isinstance(op, torch._ops.OpOverloadPacket):
        overloads = op.overloads()
        chosen = "out" if "out" in kwargs and "out" in overloads else overloads[0]
        if len(set(overloads) - {"out"}) > 1:
            raise ValueError(f"{op} has several overloads; name one of {', '.join(overloads)}")
        return getattr(op, chosen)
    op = getattr(op, "_opoverload", op)  # what torch.library.custom_op returns
    return op if isinstance(op, torch._ops.OpOverload) else None


def _reference(op: torch._ops.OpOverload) -> OpReference:
    definition = torch._library.custom_ops._maybe_get_opdef(op)
    module = definition._init_fn.__module__ if definition else None
    return OpReference(str(op), tuple(torch.ops.loaded_libraries), module)


def _has_fake(op: torch._ops.OpOverload) -> bool:
    definition = torch._library.custom_ops._maybe_get_opdef(op)
    if definition is not None:
        return definition._abstract_fn is not None
    return op.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta)


def _host_names(
    host_args: Iterable[str | int], names: list[str], kwargs: Mapping[str, Any]
) -> set[str | int]:
    declared = [host_args] if isinstance(host_args, str | int) else list(host_args)
    on_host = {
        names[each] if isinstance(each, int) and each < len(names) else each for each in declared
    }
    if unknown := on_host - {*names, *kwargs}:
        raise ValueError(f"host_args has {unknown}, but the arguments are {[*names, *kwargs]}")
    return on_host


def _sort_tensors(
    paths: Sequence[tuple[Any, Any]], names: list[str], on_host: set[str | int]
) -> tuple[dict[int, str], dict[int, str]]:
    """By position among the leaves: the names of the tensors to move, the devices of the rest."""
    movable: dict[int, str] = {}
    staying: dict[int, str] = {}
    for position, (path, leaf) in enumerate(paths):
        if isinstance(leaf, torch.Tensor):
            name = path[1].key if hasattr(path[1], "key") else names[path[1].idx]
            if name in on_host:
                staying[position] = "cpu"
            else:
                movable[position] = name + keystr(path[2:])
    if not movable:
        raise ValueError("the sample has no tensor argument that could be on a GPU")
    return movable, staying


def audit(
    op: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    host_args: Iterable[str | int] = (),
    host_outputs: HostOutputs = (),
    simulate: bool = False,
) -> AuditResult:
    """Call `op` with each tensor argument on a wrong device in turn, and check its outputs' device.

    The sample's tensors may be anywhere; they are copied. `host_args` names or numbers the
    arguments that belong on the CPU, and `host_outputs` the outputs, as ``checked_outputs`` does.
    Uses the GPU if there is one, and the simulator if not or with `simulate`, in child processes
    only.
    """
    if not callable(op) or not isinstance(args, tuple | list):
        raise TypeError(
            "audit(op, args) takes an operator or function, and a tuple of its arguments"
        )
    kwargs = dict(kwargs or {})
    operator = _as_operator(op, kwargs)
    parameters = (
        [each.name for each in operator._schema.arguments] if operator else positional_names(op)
    )
    paths, structure = tree_flatten_with_path((tuple(args), kwargs))
    names = [parameters[i] if i < len(parameters) else f"args[{i}]" for i in range(len(args))]
    movable, staying = _sort_tensors(paths, names, _host_names(host_args, names, kwargs))

    title = str(operator) if operator else getattr(op, "__qualname__", repr(op))
    leaves = [
        leaf.detach().cpu().requires_grad_(leaf.requires_grad)
        if isinstance(leaf, torch.Tensor)
        else leaf
        for _, leaf in paths
    ]
    sample = Trial(
        _reference(operator) if operator else op,
        leaves,
        structure,
        staying,
        "",
        host_paths(host_outputs),
    )
    plan = sample, movable, bool(operator and _has_fake(operator))

    note = ""
    if not simulate and has_real_gpu():
        run = functools.partial(children.in_fresh_process, simulated=False)
        real = Auditor(*plan, run, torch.cuda.device_count(), is_real=True)
        if real.control.kind != "not-run":
            return AuditResult(title, False, tuple(real.cases()))
        note = f"The GPU was not used: {real.control.detail}."
    if operator and operator.namespace == "aten":
        reason = "the simulator stands in for ATen's CUDA kernels"
        return AuditResult(title, True, (AuditCase("(all)", "cuda", "not-checked", reason),), note)
    importlib.import_module("_devcheck.simulator.native")  # built here, not in every child
    auditor = Auditor(*plan, children.in_fork, torch.cuda.device_count() if is_simulating() else 2)
    cases = tuple(auditor.cases())
    if auditor.skipped_launches:
        note += " The launches were checked, but no kernel ran: its values and accesses were not."
    return AuditResult(title, True, cases, note.strip())
