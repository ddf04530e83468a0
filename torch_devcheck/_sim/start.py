"""Starting the simulator in this process."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator

import torch

from .. import _syncs, _versions
from .._findings.banner import announcement
from .._findings.session import Session
from .._findings.settings import Settings
from . import autograd, cuda, dispatch, distributed, endings, origins, refusals, reporting
from .native import native

_failure: RuntimeError | None = None


def running_settings() -> Settings:
    return reporting.ledger.session.settings


def announce() -> None:
    print(announcement(running_settings().devices), file=sys.stderr)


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
    if _versions.is_newer_than_tested():
        warnings.warn(
            f"torch_devcheck's simulator is untested on torch {torch.__version__}", stacklevel=4
        )
    try:
        _install(session)
        native.self_test()
        origins.install(session.settings)  # afterwards, or the test would be blamed on the user
    except Exception as error:
        tested = "{}.{} to {}.{}".format(*_versions.OLDEST_TESTED, *_versions.NEWEST_TESTED)
        _failure = RuntimeError(
            f"The simulator cannot drive torch {torch.__version__}: {error}\n"
            f"Use torch {tested}, and restart Python."
        )
        raise _failure from error
    for device in range(len(native.visible_devices())):
        torch._C._accelerator_resetPeakStats(device)
        torch._C._accelerator_resetAccumulatedStats(device)
    native.set_counting_waits(session.settings.syncs)
    os.environ.update(session.environment())
    torch.cuda._devcheck_simulated = True  # type: ignore[attr-defined]


def _install(session: Session) -> None:
    settings, torch_has_cuda = session.settings, torch.version.cuda is not None
    reporting.begin(session)
    is_protected = native.install(
        settings.memory or 0, refusals.on_native_report, endings.on_host_access
    )
    if not is_protected:
        print(
            "devcheck: the system refused to reserve address space (ulimit -v?), so host code "
            "that touches device memory will not be caught",
            file=sys.stderr,
        )
    autograd.install()
    native.set_physical_device_count(settings.devices)
    refusals.rules = dispatch.install(torch_has_cuda, settings.keep_going)
    cuda.install(torch_has_cuda)
    distributed.install()
    endings.install()
    _syncs.exemptions.append(_not_counting_waits)


@contextlib.contextmanager
def _not_counting_waits() -> Iterator[None]:
    was_counting = native.set_counting_waits(False)
    try:
        yield
    finally:
        native.set_counting_waits(was_counting)
