"""NCCL, on torch.distributed itself with gloo carrying the data."""

import torch

from .. import native
from ..errors import reporter


def install() -> None:
    if not torch.distributed.is_available():
        return
    from . import backend, collectives, epochs, leaving, ownership, replicas

    native.install_ddp_timer()
    backend.install()
    collectives.install()
    leaving.install()
    ownership.install()
    if reporter.current().settings.value_checks:
        replicas.install()
        epochs.install()
