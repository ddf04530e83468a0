"""NCCL, on torch.distributed itself with gloo carrying the data."""

import torch

from .. import native
from ..errors import reporter


def install() -> None:
    if not torch.distributed.is_available():
        return
    from . import backend, collectives, epochs, gloo_calls, leaving, new_groups, ownership, replicas

    native.install_ddp_timer()
    settings = reporter.current().settings
    for part in (backend, new_groups, collectives, gloo_calls, leaving, ownership):
        part.install()
    if settings.value_checks:
        epochs.install()
    if settings.checks_values:
        replicas.install()
    if settings.world:
        from . import absent, checkpoints, chunks, cluster, flat_parameters, stores

        for part in (absent, checkpoints, chunks, cluster, flat_parameters, stores):
            part.install()
