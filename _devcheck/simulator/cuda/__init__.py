"""The Python side of ``torch.cuda``, for a torch that has no driver or no CUDA at all."""

import torch

from . import (
    bindings,
    cudart,
    foreign,
    legacy_types,
    libraries,
    nvml,
    parallel,
    sharing,
    storage,
    streams,
)


def install(torch_has_cuda: bool) -> None:
    nccl_version = getattr(torch._C, "_nccl_version", lambda: None)()  # before it is replaced
    bindings.install()
    cudart.install()
    foreign.install()
    nvml.install()
    streams.install()
    storage.install()
    sharing.install()
    parallel.install()
    libraries.install(torch_has_cuda, nccl_version)
    if not torch_has_cuda:
        legacy_types.install()
