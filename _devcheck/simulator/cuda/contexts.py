"""Calls that allocate no tensor, but give the process a context on a GPU."""

import collections

import torch

from _devcheck.blame.origin import Site
from _devcheck.session.machine import usage

from .. import native

# By line, device and call. distributed/ownership.py takes them out.
counts = collections.Counter[tuple[Site | None, int, str]]()


def note(device: int, call: str) -> None:
    device = device if device >= 0 else native.current_device()
    counts[native.current_site(), device, call] += 1
    usage.note_context(device)


def synchronize() -> None:
    torch._C._accelerator_synchronizeDevice(native.current_device())
    note(native.current_device(), "synchronize()")


def memory_info(device: int) -> tuple[int, int]:
    info = torch._C._accelerator_getMemoryInfo(device)
    note(device, "mem_get_info()")
    return info
