"""What any code may know of the simulator, without importing it."""

import torch


class NotSimulatedError(RuntimeError):
    """The program needs something that the simulator lacks. It is no verdict on the program."""

    __module__ = "torch_devcheck"


def is_simulating() -> bool:
    """Whether CUDA is simulated in this process."""
    return getattr(torch.cuda, "_devcheck_simulated", False)
