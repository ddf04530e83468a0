"""Each trial runs in a child process, so that a crash is a result."""

import faulthandler
import io
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

from _devcheck.session import settings
from _devcheck.session.session import Session
from _devcheck.support.simulation_state import is_simulating

from .trial import OpReference, Outcome, Trial, first_line, perform

SECONDS_PER_TRIAL = 120
# Not multiprocessing's spawn, which would run the caller's script again and share its tensors.
_FRESH = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve(sys.stdin.buffer)"
)


def _simulate_privately(results: Connection) -> None:
    """Simulate the chosen GPU with default settings, reporting to nobody but the audit."""
    from _devcheck.simulator import native, process_life, start
    from _devcheck.simulator.errors import reporter

    native.forgive_fork()
    if is_simulating():
        reporter.begin(Session(settings.Settings(gpu=start.running_settings().gpu), os.getcwd()))
    else:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        torch.cuda._initialized = False  # the parent's real CUDA is not ours
        start.start(Session(settings.Settings(gpu=settings.load({}).gpu), os.getcwd()))
    native.set_auditing(True)

    def report_the_end() -> None:
        last = reporter.current().ledger.findings()[-1]
        results.send(Outcome("crashed" if last.kind == "host-access" else "unknown", last.message))

    process_life.last_words[:] = [report_the_end]


def _child(load: Callable[[], Trial], simulated: bool, results: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.disable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    try:
        if simulated:
            _simulate_privately(results)
        outcome = perform(load())
    except Exception as error:
        outcome = Outcome("not-run", f"the trial could not be set up: {first_line(error)}")
    if simulated and is_simulating():
        from _devcheck.simulator.errors import reporter

        if any(finding.kind == "unverified" for finding in reporter.current().ledger.findings()):
            outcome = Outcome(
                "unknown", "a CPU build of torch has no CUDA kernel of this op to call"
            )
    results.send(outcome)
    os._exit(0)


def serve(request: io.BufferedReader) -> None:
    simulated, descriptor = pickle.load(request)
    pickled = request.read()
    _child(lambda: pickle.loads(pickled), simulated, Connection(descriptor))


def _await(results: Connection, wait_for_status: Callable[[], int]) -> Outcome:
    try:
        if results.poll(SECONDS_PER_TRIAL):
            return results.recv()
        return Outcome("unknown", f"it did not finish in {SECONDS_PER_TRIAL} s")
    except EOFError:
        if (status := wait_for_status()) < 0:
            return Outcome("crashed", f"killed by {signal.Signals(-status).name}")
        return Outcome("unknown", f"the child process exited with status {status}")


def in_fork(trial: Trial) -> Outcome:
    """Simulated. A fork carries closures and JIT-built modules along, but not real CUDA."""
    context: Any = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(lambda: trial, True, sender))
    with receiver, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        with sender:
            child.start()
        try:
            return _await(receiver, lambda: child.join() or child.exitcode)
        finally:
            child.kill()
            child.join()


def in_fresh_process(trial: Trial, simulated: bool) -> Outcome:
    defined_in = (
        trial.op.module
        if isinstance(trial.op, OpReference)
        else getattr(trial.op, "__module__", "")
    )
    if defined_in == "__main__":
        return Outcome("not-run", "it is defined in the main script, which no child can import")
    try:
        pickled = pickle.dumps(trial)
    except Exception as error:
        return Outcome("not-run", f"it cannot be sent to a child process: {first_line(error)}")
    receiver, sender = multiprocessing.Pipe(duplex=False)
    request = pickle.dumps(sys.path) + pickle.dumps((simulated, sender.fileno())) + pickled
    command = [sys.executable, "-c", _FRESH]
    with (
        receiver,
        subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[sender.fileno()]) as child,
    ):
        try:
            sender.close()
            assert child.stdin is not None
            with child.stdin:
                child.stdin.write(request)
            return _await(receiver, child.wait)
        finally:
            child.kill()
