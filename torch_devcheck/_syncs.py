"""Forbidding host waits in a block, under the simulator and on a real GPU."""

import contextlib
import warnings
from collections.abc import Iterator

import torch

from _devcheck.support.simulation_state import state


@contextlib.contextmanager
def _sync_debug_mode(mode: str) -> Iterator[None]:
    if not torch.cuda.is_available():  # nothing to wait for
        yield
        return

    def switch(to: int | str) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
            torch.cuda.set_sync_debug_mode(to)

    previous = torch.cuda.get_sync_debug_mode()
    switch(mode)
    try:
        yield
    finally:
        switch(previous)


def forbid_sync() -> contextlib._GeneratorContextManager[None]:
    """A context or decorator in which a call that waits for the GPU raises RuntimeError.

    Like ``torch.cuda.set_sync_debug_mode``, which it sets, it holds for all threads.
    """
    return _sync_debug_mode("error")


@contextlib.contextmanager
def allow_sync() -> Iterator[None]:
    """A context or decorator that exempts its waits from ``forbid_sync`` and from ``--syncs``."""
    with _sync_debug_mode("default"), state.unlisted_waits():
        yield
