"""Starting the simulator in this process."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import torch

from _devcheck.session import events
from _devcheck.session.banner import announcement
from _devcheck.session.coverage import unchecked
from _devcheck.session.session import Session
from _devcheck.session.settings import Settings
from _devcheck.support import cuda_abi, gpus, platform, torch_releases
from _devcheck.support.console import say
from _devcheck.support.simulation_state import state

from . import (
    autograd,
    compilers,
    cuda,
    dispatch,
    distributed,
    libraries,
    native,
    native_reports,
    origins,
    patching,
    process_life,
    promotion,
    shapes,
    steps,
)
from .errors import expected, reporter, unhandled
from .flaws import sinks
from .graphs import graph
from .memory import modules, peak_profile
from .races import host_reads
from .timing import report

_failure: RuntimeError | None = None


def running_settings() -> Settings:
    return reporter.current().settings


def announce() -> None:
    say(announcement(running_settings().devices))


def start(session: Session) -> None:
    """Raises RuntimeError if CUDA is already in use or this torch cannot be driven."""
    global _failure
    if _failure:
        raise _failure
    if torch.cuda.is_initialized():
        raise RuntimeError(
            "Real CUDA is already initialised in this process, so it cannot be simulated. "
            "Call torch_devcheck.simulate() before the first use of CUDA."
        )
    if torch.version.hip or torch.version.xpu:
        raise RuntimeError("The simulator needs a CPU or CUDA build of torch, not ROCm or XPU.")
    if torch_releases.is_newer_than_tested():
        warnings.warn(
            f"torch_devcheck's simulator is untested on torch {torch.__version__}", stacklevel=4
        )
    try:
        _install(session)
        native.self_test()
        origins.install(session)  # afterwards, or the test would be blamed on the user
    except Exception as error:
        tested = "{}.{} to {}.{}".format(
            *torch_releases.OLDEST_TESTED, *torch_releases.NEWEST_TESTED
        )
        _failure = RuntimeError(
            f"The simulator cannot drive torch {torch.__version__}: {error}\n"
            f"Use torch {tested}, and restart Python."
        )
        raise _failure from error
    native.forget_memory()  # the self-test's, as are these counts
    native.take_op_counts()
    reporter.current().ledger.record(events.Joined())
    native.set_counting_waits(session.settings.syncs)
    if session.settings.reports_time:
        report.install()
    if session.settings.promote:
        promotion.install()
    os.environ.update(session.environment())
    state.is_running = True


def _warn(message: str, hint: str) -> None:
    reporter.current().survive(message, lambda: unchecked(message, hint))


def _warn_of_missing_target(patch: patching.Patch) -> None:
    package = patch.module.partition(".")[0]
    _warn(
        f"{patch.target} is not as the simulator expects ({patch.problem}), so this is off: "
        f"{patch.reason}",
        f"use an older release of {package}, or a newer one of torch_devcheck",
    )


def _install(session: Session) -> None:
    settings, torch_has_cuda = session.settings, torch.version.cuda is not None
    reporter.begin(session)
    patching.on_missing = _warn_of_missing_target
    if torch_has_cuda and platform.IS_PORTABLE:
        message = "this system's native libraries cannot be given a simulated CUDA runtime"
        _warn(f"{message}, so their own CUDA calls go unchecked", "use a CPU wheel of torch")
    reports = native_reports.NativeReports()
    gpu = settings.profile
    native.set_gpu(
        gpu.name,
        gpu.total_memory,
        gpus.CONTEXT,
        settings.memory is not None,
        cuda_abi.device_attributes(gpu),
    )
    if settings.shapes_only:
        native.set_shapes_only()
    is_protected = native.install(reports)
    if not is_protected:
        say(
            "devcheck: the system refused to reserve address space (ulimit -v?), so host code "
            "that touches device memory will not be caught"
        )
    native.set_checking_races(settings.races)
    if settings.races:
        host_reads.install()
    native.set_checking_values(settings.checks_values)
    if settings.checks_values:
        sinks.install()
        if not settings.shapes_only:  # which has its own kernels, and leaves pages untouched
            native.sign_host_garbage()
    native.set_gpu_numerics(settings.gpu_numerics)
    autograd.install()
    native.set_physical_device_count(settings.devices)
    reports.rules = dispatch.install(torch_has_cuda, settings.keep_going or settings.promote)
    cuda.install(torch_has_cuda)
    graph.install()
    compilers.install()
    libraries.install(session)
    distributed.install()
    process_life.install()
    unhandled.install()
    expected.install()
    if settings.shapes_only:
        shapes.install()
    if settings.reports_memory:
        peak_profile.install()
    if settings.reports_memory or settings.reports_time:
        modules.install()
    steps.install(settings)
    state.unlisted_waits = _not_counting_waits


@contextlib.contextmanager
def _not_counting_waits() -> Iterator[None]:
    was_counting = native.set_counting_waits(False)
    try:
        yield
    finally:
        native.set_counting_waits(was_counting)
