"""One call of the op, in a child process so that a crash is a result."""

import contextlib
import dataclasses
import faulthandler
import importlib
import multiprocessing
import os
import signal
import warnings
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_unflatten

from _devcheck.session.session import Session
from _devcheck.session.settings import Settings
from _devcheck.support.containers import Path
from _devcheck.support.simulation_state import is_simulating

from .._outputs import Allowed, check_outputs

SECONDS_PER_TRIAL = 120


@dataclasses.dataclass(frozen=True)
class OpReference:
    """An operator by name, with what a fresh process must load in order to have it."""

    name: str
    libraries: tuple[str, ...]

    def resolve(self) -> Any:
        namespace, _, path = self.name.partition(".")
        if not hasattr(getattr(torch.ops, namespace), path.partition(".")[0]):
            # Most packages name their namespace after themselves.
            with contextlib.suppress(ImportError):
                importlib.import_module(namespace)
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


@dataclasses.dataclass(frozen=True)
class Outcome:
    # returned, misplaced-output, raised, no-kernel (the dispatcher's refusal), crashed, or
    # unknown (the simulator answered in the op's place, or the trial could not be run)
    kind: str
    detail: str = ""


def _first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:240]


def _call(trial: Trial) -> Outcome:
    leaves = list(trial.leaves)
    for position, device in trial.devices.items():
        tensor = leaves[position]
        leaves[position] = (
            tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)
        )
    op = trial.op.resolve() if isinstance(trial.op, OpReference) else trial.op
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
    line = _first_line(error)
    if "Could not run '" in line and "Could not run 'aten::" not in line:
        return Outcome("no-kernel", line.partition(". ")[0])
    if "illegal memory access" in line:
        return Outcome("crashed", line)
    if is_simulating():
        from _devcheck.simulator.errors import recognition

        if recognition.is_explained(error):
            return Outcome("unknown", f"refused by the simulator, not by the op: {line}")
    return Outcome("raised", line)


def _simulate_privately(results: Connection) -> None:
    """Simulate with default settings, reporting to nobody but the audit."""
    from _devcheck.simulator import native, start
    from _devcheck.simulator.errors import reporter

    native.forgive_fork()
    session = Session(Settings(), os.getcwd())
    if is_simulating():
        reporter.begin(session)
    else:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        start.start(session)
    native.set_auditing(True)

    def report_host_access() -> None:
        finding = next(f for f in reporter.current().ledger.findings() if f.kind == "host-access")
        results.send(Outcome("crashed", finding.message))

    reporter.current().last_words = report_host_access


def _child(trial: Trial, simulated: bool, results: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.disable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # OpenMP's threads did not survive the fork
    try:
        if simulated:
            _simulate_privately(results)
        torch.cuda.set_device(0)
        torch.set_default_device(None)
        outcome = _call(trial)
    except Exception as error:
        outcome = Outcome("unknown", f"the trial could not be set up: {_first_line(error)}")
    if simulated and is_simulating():
        from _devcheck.simulator.errors import reporter

        if any(finding.kind == "unverified" for finding in reporter.current().ledger.findings()):
            outcome = Outcome(
                "unknown", "a CPU build of torch has no CUDA kernel of this op to call"
            )
    results.send(outcome)
    os._exit(0)


def run(trial: Trial, simulated: bool, start_method: str) -> Outcome:
    context: Any = multiprocessing.get_context(start_method)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(trial, simulated, sender))
    with receiver, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        with sender:
            try:
                child.start()
            except Exception as error:
                return Outcome(
                    "unknown", f"it cannot be sent to a child process: {_first_line(error)}"
                )
        try:
            if receiver.poll(SECONDS_PER_TRIAL):
                return receiver.recv()
            return Outcome("unknown", f"it did not finish in {SECONDS_PER_TRIAL} s")
        except EOFError:
            child.join()
            if child.exitcode < 0:
                return Outcome("crashed", f"killed by {signal.Signals(-child.exitcode).name}")
            return Outcome("unknown", f"the child process exited with status {child.exitcode}")
        finally:
            child.kill()
            child.join()
