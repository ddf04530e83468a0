"""Moving a collective's bytes through gloo. All tensors here are on the host."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import native
from ..errors import reporter
from . import background

Finish = Callable[[], object]  # waits for the bytes, and writes them
Post = Callable[[], Finish]  # reads the inputs, and hands them to gloo


def is_dense(tensor: Tensor) -> bool:
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()


def in_memory_order(tensor: Tensor) -> Tensor:
    """Its elements as NCCL sees them, which is given an address and a count."""
    return tensor.as_strided((tensor.numel(),), (1,)) if is_dense(tensor) else tensor


def _own_bytes(tensor: Tensor) -> Tensor:
    plain = tensor.resolve_conj().resolve_neg().contiguous()
    return plain.as_strided((plain.numel(),), (1,)).view(torch.uint8)


def _is_shapes_only() -> bool:
    """A first byte then says whether the values are made up, and large ones do not travel."""
    return reporter.current().settings.shapes_only


def _travels(tensor: Tensor) -> bool:
    return tensor.nbytes <= native.largest_real(tensor.dtype)


def _size_in_transit(model: Tensor) -> int:
    return 1 + model.nbytes * _travels(model) if _is_shapes_only() else model.nbytes


def _as_bytes(tensor: Tensor) -> Tensor:
    if not _is_shapes_only():
        return _own_bytes(tensor)
    flag = _from_text(bytes([native.is_made_up(tensor)]), 1)
    if not _travels(tensor):
        return flag
    native.set_made_up(values := _own_bytes(tensor.clone()), False)
    return torch.cat([flag, values])


def _from_bytes(data: Tensor, model: Tensor) -> Tensor:
    is_flagged = _is_shapes_only()
    if is_flagged and not _travels(model):
        return native.make_up(model)
    values = data[is_flagged:].clone().view(model.dtype).view(model.shape)  # the clone is aligned
    if is_flagged and data[0]:
        native.set_made_up(values, True)
    return values


def _new_bytes(count: int) -> Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cpu")


def _from_text(text: bytes, length: int) -> Tensor:
    data = _new_bytes(length)
    ctypes.memmove(data.data_ptr(), text.ljust(length), length)
    return data


def _as_text(data: Tensor) -> bytes:
    return ctypes.string_at(data.data_ptr(), len(data)).rstrip()


def share(backend: Any, text: bytes, length: int) -> list[bytes]:
    """Every rank's text. None may be longer than `length`."""
    size = backend.size()
    arrived, lengths = _new_bytes(length * size), [length] * size
    sent = _from_text(text.ljust(length) * size, length * size)
    native.exchange_bytes(backend, arrived, sent, lengths, lengths).wait()
    return list(map(_as_text, arrived.split(length)))


def exchange(
    backend: Any,
    sends: Sequence[Tensor | None],
    models: Sequence[Tensor | None],
    use: Callable[[list[Tensor]], object] | None = None,
) -> Finish:
    """Send `sends[r]` to each rank r, and receive from it a tensor like `models[r]`.

    Every collective is a case of this, so gloo carries any dtype and we can apply any reduction.
    What arrives goes to `use`, by default into the models.
    """
    parts = [_new_bytes(0) if tensor is None else _as_bytes(tensor) for tensor in sends]
    sizes = [0 if model is None else _size_in_transit(model) for model in models]
    arrived = _new_bytes(sum(sizes))
    work = native.exchange_bytes(backend, arrived, torch.cat(parts), sizes, list(map(len, parts)))

    def finish() -> None:
        work.wait()
        pairs = zip(arrived.split(sizes), models, strict=True)
        received = [(model, _from_bytes(data, model)) for data, model in pairs if model is not None]
        if use is None:
            for model, values in received:
                model.copy_(values)
        elif received:
            use([values for _, values in received])

    return finish


def send(backend: Any, tensor: Tensor, peer: int, tag: int) -> Finish:
    return _send_bytes(backend, _as_bytes(tensor).clone(), peer, tag)


def _send_bytes(backend: Any, data: Tensor, peer: int, tag: int) -> Finish:
    work = backend.send([data], peer, tag)

    def deliver() -> None:
        with contextlib.suppress(RuntimeError):  # the peer has gone, which its own exit shows
            work.wait()

    # Gloo's send is not over until the peer receives, and a small one of NCCL's is.
    is_taken = background.run((backend, "delivery", peer, tag), deliver)
    return (lambda: None) if is_taken else deliver


def receive(backend: Any, tensor: Tensor, peer: int, tag: int) -> Finish:
    data = _new_bytes(_size_in_transit(tensor))
    work = backend.recv([data], peer, tag)
    return lambda: (work.wait(), tensor.copy_(_from_bytes(data, tensor)))


def send_text(backend: Any, text: bytes, length: int, peer: int, tag: int) -> None:
    _send_bytes(backend, _from_text(text, length), peer, tag)


def receive_text(backend: Any, length: int, peer: int, tag: int) -> Callable[[], bytes]:
    work = backend.recv([data := _new_bytes(length)], peer, tag)
    return lambda: (work.wait(), _as_text(data))[1]
