"""Moving a collective's bytes through gloo, and the handle that the caller gets for it."""

import atexit
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..native import native

Finish = Callable[[], None]
_SECONDS_TO_DRAIN = 30


def as_bytes(tensor: Tensor) -> Tensor:
    """A host tensor of its bytes in row-major order. Shares memory if that takes no copy."""
    host = native.host_view(tensor).detach().resolve_conj().resolve_neg().contiguous()
    return host.as_strided((host.numel(),), (1,)).view(torch.uint8)


def from_bytes(data: Tensor, model: Tensor) -> Tensor:
    return data.clone().view(model.dtype).view(model.shape)


def write(target: Tensor, values: Tensor) -> None:
    native.host_view(target).copy_(values)


def exchange(
    backend: Any,
    sends: Sequence[Tensor | None],
    models: Sequence[Tensor | None],
    use: Callable[[list[Tensor]], object] | None = None,
) -> tuple[Any, Finish]:
    """Send `sends[r]` to each rank r, and receive from it a tensor like `models[r]`.

    Every collective is a case of this, so gloo carries any dtype and we can apply any reduction.
    What arrives goes to `use`, by default into the models. Returns gloo's work, and what to call
    once that is done.
    """
    nothing = torch.empty(0, dtype=torch.uint8, device="cpu")
    parts = [nothing if tensor is None else as_bytes(tensor) for tensor in sends]
    sizes = [0 if model is None else model.nbytes for model in models]
    arrived = nothing.new_empty(sum(sizes))
    work = backend.alltoall_base(arrived, torch.cat(parts), sizes, [len(part) for part in parts])

    def finish() -> None:
        pairs = zip(arrived.split(sizes), models, strict=True)
        received = [(model, from_bytes(data, model)) for data, model in pairs if model is not None]
        if use is None:
            for model, values in received:
                write(model, values)
        elif received:
            use([values for _, values in received])

    return work, finish


def handle(
    backend: Any,
    steps: Sequence[tuple[Any, Finish]],
    outputs: Sequence[Tensor],
    in_background: bool,
) -> Any:
    """A boxed Work that completes once the `steps` have, and then yields `outputs`."""
    work = native.pending_work(backend.rank(), list(outputs))
    device = native.current_device()

    def complete() -> None:
        native.set_device(device)  # for the future's callbacks
        failure = None
        try:
            for transfer, finish in steps:
                transfer.wait()
                with torch.inference_mode():
                    finish()
        except Exception as error:
            if not in_background:
                raise
            failure = str(error)
        native.complete_work(work, failure)

    if in_background:
        thread = threading.Thread(target=complete, name="devcheck-collective", daemon=True)
        thread.start()
    else:
        complete()
    return work.boxed()


@atexit.register
def _drain() -> None:
    deadline = time.monotonic() + _SECONDS_TO_DRAIN
    for thread in threading.enumerate():
        if thread.name == "devcheck-collective":
            thread.join(max(0, deadline - time.monotonic()))
