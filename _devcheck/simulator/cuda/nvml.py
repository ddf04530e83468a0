"""NVML in this process, and this process's memory in every other's."""

import ctypes  # noqa: F401  (so that it is patched now)

from _devcheck.session.machine import nvml_library, usage

from .. import native, process_life
from ..errors import reporter
from ..patching import Patch


def publish_memory() -> None:
    folder = reporter.current().ledger.session.spool
    native.publish_memory_at(usage.begin(folder, native.visible_devices()))


def _stop_publishing() -> None:
    native.publish_memory_at(0)
    usage.forget_parent()


def install() -> None:
    Patch("ctypes:CDLL.__init__", "NVML").wrap(nvml_library.load)
    process_life.after_fork.append(_stop_publishing)
