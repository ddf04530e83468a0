"""Which calls an audit makes."""

import dataclasses
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from _devcheck.support.simulation_state import is_simulating

from .._outputs import HostOutputs, host_paths, positional_names
from . import trial
from .result import AuditCase, AuditResult
from .trial import Outcome
from .verdicts import is_device_error, judge_moved, judge_placed


def has_real_gpu() -> bool:
    return not is_simulating() and torch.cuda.device_count() > 0


def _start_method() -> str:
    # A fork carries closures and JIT-built modules along, but real CUDA does not survive it.
    return "spawn" if has_real_gpu() else "fork"


def _as_operator(op: Any, kwargs: Mapping[str, Any]) -> torch._ops.OpOverload | None:
    if isinstance(op, torch._ops.OpOverloadPacket):
        overloads = op.overloads()
        chosen = "out" if "out" in kwargs and "out" in overloads else overloads[0]
        if len(set(overloads) - {"out"}) > 1:
            raise ValueError(f"{op} has several overloads; name one of {', '.join(overloads)}")
        return getattr(op, chosen)
    op = getattr(op, "_opoverload", op)  # what torch.library.custom_op returns
    return op if isinstance(op, torch._ops.OpOverload) else None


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
) -> AuditResult:
    """Call `op` with each tensor argument on a wrong device in turn, and check its outputs' device.

    The sample's tensors may be anywhere; they are copied. `host_args` names or numbers the
    arguments that belong on the CPU, and `host_outputs` the outputs, as ``checked_outputs`` does.
    Uses the GPU if there is one and the simulator if not, in child processes only.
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

    simulated = not has_real_gpu()
    title = str(operator) if operator else getattr(op, "__qualname__", repr(op))
    if simulated:
        importlib.import_module("_devcheck.simulator.native")  # built here, not in every child
        if operator and operator.namespace == "aten":
            reason = "the simulator stands in for ATen's CUDA kernels"
            return AuditResult(
                title, simulated, (AuditCase("(all)", "cuda", "not-checked", reason),)
            )
    leaves = [
        leaf.detach().cpu().requires_grad_(leaf.requires_grad)
        if isinstance(leaf, torch.Tensor)
        else leaf
        for _, leaf in paths
    ]
    reference = operator and trial.OpReference(str(operator), tuple(torch.ops.loaded_libraries))
    sample = trial.Trial(reference or op, leaves, structure, staying, "", host_paths(host_outputs))
    gpus = torch.cuda.device_count() if is_simulating() or not simulated else 2
    auditor = _Auditor(sample, movable, simulated, gpus)
    return AuditResult(
        title, simulated, tuple(auditor.cases(bool(operator and _has_fake(operator))))
    )


@dataclasses.dataclass(frozen=True)
class _Auditor:
    sample: trial.Trial
    movable: dict[int, str]  # the name of each tensor, by its position among the leaves
    simulated: bool
    gpus: int

    def _try(
        self, home: str, moved: dict[int, str] | None = None, is_fake: bool = False
    ) -> Outcome:
        devices = {**self.sample.devices, **dict.fromkeys(self.movable, home), **(moved or {})}
        attempt = dataclasses.replace(self.sample, devices=devices, home=home, is_fake=is_fake)
        return trial.run(attempt, self.simulated, _start_method())

    def cases(self, has_fake: bool) -> Iterable[AuditCase]:
        # Not the current device, so that an output made without naming its device shows.
        home, wrong = ("cuda:1", ["cpu", "cuda:0"]) if self.gpus > 1 else ("cuda:0", ["cpu"])
        control = self._try(home)
        if control.kind == "crashed" or is_device_error(control, naming="cpu"):
            on_cpu = self._try("cpu")
            if on_cpu.kind == "returned":  # an op for the CPU alone, so the GPU is the wrong place
                if control.kind == "crashed":
                    yield judge_placed("(all)", home, control)
                home, wrong, control = "cpu", ["cuda:0"], on_cpu
        yield judge_placed("(all)", home, control)
        if has_fake:
            yield judge_placed("(fake)", home, self._try(home, is_fake=True))
        # A lone tensor cannot disagree with anything.
        for position, name in self.movable.items() if len(self.movable) > 1 else ():
            for device in wrong:
                yield judge_moved(name, device, self._try(home, {position: device}), control)
        if self.gpus < 2 and home != "cpu":
            yield AuditCase("(all)", "cuda:1", "not-checked", "there is no second GPU")
