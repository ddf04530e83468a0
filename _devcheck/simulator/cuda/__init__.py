"""The Python side of ``torch.cuda``, for a torch that has no driver or no CUDA at all."""

from . import (
    bindings,
    cudart,
    foreign,
    legacy_types,
    libraries,
    parallel,
    sharing,
    storage,
    streams,
)


def install(torch_has_cuda: bool) -> None:
    bindings.install()
    cudart.install()
    foreign.install()
    streams.install()
    storage.install()
    sharing.install()
    parallel.install()
    libraries.install()
    if not torch_has_cuda:
        legacy_types.install()
