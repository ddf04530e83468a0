"""NCCL, on torch.distributed itself with gloo carrying the data."""

import torch

from .. import native


def install() -> None:
    if not torch.distributed.is_available():
        return
    from . import backend, collectives, leaving, ownership

    native.install_ddp_timer()
    backend.install()
    collectives.install()
    leaving.install()
    ownership.install()
