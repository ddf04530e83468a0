"""What any code may know of the simulator, without importing it."""

import contextlib
import dataclasses
from collections.abc import Callable


class NotSimulatedError(RuntimeError):
    """The program needs something that the simulator lacks. It is no verdict on the program."""

    __module__ = "torch_devcheck"


@dataclasses.dataclass
class State:
    is_running: bool = False
    # A context that keeps its host waits out of the --syncs list.
    unlisted_waits: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


state = State()


def is_simulating() -> bool:
    """Whether CUDA is simulated in this process."""
    return state.is_running
