"""One call of the op, and what became of it."""

import contextlib
import dataclasses
import importlib
import traceback
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_leaves, tree_unflatten

from _devcheck.support import launch_hints
from _devcheck.support.containers import Path
from _devcheck.support.simulation_state import NotSimulatedError, is_simulating

from .._outputs import Allowed, check_outputs


@dataclasses.dataclass(frozen=True)
class OpReference:
    """An operator by name, with what a fresh process must load in order to have it."""

    name: str
    libraries: tuple[str, ...]
    module: str | None = None  # that defines it, if it is a custom_op

    def resolve(self) -> Any:
        namespace, _, path = self.name.partition(".")
        if not hasattr(getattr(torch.ops, namespace), path.partition(".")[0]):
            # Most packages name their namespace after themselves.
            with contextlib.suppress(ImportError):
                importlib.import_module(self.module or namespace)
            for library in set(self.libraries) - torch.ops.loaded_libraries:
                torch.ops.load_library(library)
        op: Any = torch.ops
        for part in self.name.split("."):
            op = getattr(op, part)
        return op


@dataclasses.dataclass(frozen=True)
class Trial:
    op: Any  # a callable or an OpReference
    leaves: list[Any]  # of (args, kwargs)
    structure: TreeSpec
    devices: dict[int, str]  # by position among the leaves
    home: str  # where the outputs belong
    host_outputs: list[Path]
    is_fake: bool = False
    runs_backward: bool = False
    emptied: tuple[int, ...] = ()  # the leaves that lose their rows


@dataclasses.dataclass(frozen=True)
class Outcome:
    # returned, misplaced-output, wrong-launch-device, wrong-stream, bad-launch, raised, asserted,
    # no-kernel (the dispatcher's refusal), refused (by the simulator's rules for ATen), crashed,
    # not-run (the trial could not be set up) or unknown
    kind: str
    detail: str = ""
    launches: int = dataclasses.field(default=0, compare=False)  # which the simulator skipped


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:240]


def _place(trial: Trial) -> list[Any]:
    leaves = list(trial.leaves)
    for position, device in trial.devices.items():
        tensor = leaves[position]
        data = tensor.detach()[:0] if position in trial.emptied else tensor.detach()
        leaves[position] = data.to(device, copy=True).requires_grad_(tensor.requires_grad)
    return leaves


def _differentiate(result: Any, leaves: list[Any]) -> None:
    outputs, inputs = (
        [each for each in tree_leaves(tree) if getattr(each, "requires_grad", False)]
        for tree in (result, leaves)
    )
    if outputs:
        torch.autograd.grad(outputs, inputs, list(map(torch.ones_like, outputs)), allow_unused=True)


def _call(trial: Trial, op: Any, leaves: list[Any]) -> Outcome:
    mode: Any = contextlib.nullcontext()
    if trial.is_fake:
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv(), allow_fallback_kernels=False)
        leaves = [
            mode.from_tensor(v, static_shapes=True) if i in trial.devices else v
            for i, v in enumerate(leaves)
        ]
    args, kwargs = tree_unflatten(leaves, trial.structure)
    try:
        with mode:
            result = op(*args, **kwargs)
        if trial.runs_backward:
            _differentiate(result, leaves)
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)  # a real kernel fails later than its launch
    except Exception as error:
        return _classify(error)
    try:
        expected = [Allowed(torch.device(trial.home), "the inputs' device")]
        check_outputs("output", result, "result", expected, trial.host_outputs)
    except RuntimeError as error:
        return Outcome("misplaced-output", str(error).removeprefix("output: ").partition(". ")[0])
    return Outcome("returned")


def _classify(error: Exception) -> Outcome:
    line = first_line(error)
    if isinstance(error, AssertionError):
        return Outcome("asserted", traceback.extract_tb(error.__traceback__)[-1].line or line)
    if "Could not run '" in line and "Could not run 'aten::" not in line:
        return Outcome("no-kernel", line.partition(". ")[0])
    if "illegal memory access" in line:
        return Outcome("crashed", line)
    if "invalid configuration argument" in line:
        return Outcome("bad-launch", line)
    if "returned an invalid gradient" in line and "expected device" in line:
        return Outcome("misplaced-output", line)
    if isinstance(error, NotSimulatedError):
        return Outcome("unknown", line.partition(": this is")[0])
    if is_simulating():
        from _devcheck.simulator.errors import recognition

        if recognition.is_explained(error):
            return Outcome("refused", line)
    return Outcome("raised", line)


def _judge_launches(outcome: Outcome, home: torch.device, current_stream: int) -> Outcome:
    from _devcheck.simulator import native

    launches = native.take_launches()
    for device, stream, has_waited, refusal in launches:
        if device != home.index:
            fault = "wrong-launch-device", f"a kernel for {home} is launched on cuda:{device}"
        elif refusal:
            fault = "bad-launch", refusal
        elif stream != current_stream and not has_waited:
            which = launch_hints.stream_name(stream)
            fault = "wrong-stream", f"a kernel is launched on {which}, not on the current one"
        else:
            continue
        return Outcome(*fault, len(launches))
    return dataclasses.replace(outcome, launches=len(launches))


def perform(trial: Trial) -> Outcome:
    """Raises if the trial cannot be set up."""
    home = torch.device(trial.home)
    watches_launches = is_simulating() and home.type == "cuda"
    if watches_launches:
        # Any but the default stream, and past the handles that CUDA keeps for that.
        stream = [torch.cuda.Stream(home) for _ in range(3)][-1]
        torch.cuda.set_stream(stream)
    torch.cuda.set_device(0)
    torch.set_default_device(None)
    torch.ones(1, device="cuda").add_(1).item()  # fails if this torch cannot use the GPU
    op = trial.op.resolve() if isinstance(trial.op, OpReference) else trial.op
    outcome = _call(trial, op, _place(trial))
    return _judge_launches(outcome, home, stream.cuda_stream) if watches_launches else outcome
