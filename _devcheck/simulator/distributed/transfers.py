"""Moving a collective's bytes through a transport. All tensors here are on the host."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from _devcheck.support.mirroring import Members

from .. import native
from ..errors import reporter
from . import background
from .transport import Transport, new_bytes

Finish = Callable[[], object]  # waits for the bytes, and writes them
Post = Callable[[], Finish]  # reads the inputs, and hands them to the transport
# A tensor for each rank of a group. As the rows of one, they cost the same for any number of ranks.
Parts = Sequence[Tensor | None] | Tensor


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


def _from_text(text: bytes, length: int) -> Tensor:
    data = new_bytes(length)
    ctypes.memmove(data.data_ptr(), text.ljust(length), length)
    return data


def _as_text(data: Tensor) -> bytes:
    return ctypes.string_at(data.data_ptr(), len(data)).rstrip()


def share(transport: Transport, text: bytes, length: int) -> list[bytes]:
    """Every played rank's text. None may be longer than `length`."""
    count = len(transport.ranks)
    arrived = transport.exchange([_from_text(text, length)] * count, [length] * count)()
    return list(map(_as_text, arrived))


def exchange(transport: Transport, sends: Parts, models: Parts) -> Callable[[], dict[int, Tensor]]:
    """Send `sends[r]` to each played rank r, and receive from it a tensor like `models[r]`.

    Every collective is a case of this, so any dtype travels and we can apply any reduction.
    """
    mine, theirs = ([side[rank] for rank in transport.ranks] for side in (sends, models))
    arrival = transport.exchange(
        [new_bytes(0) if tensor is None else _as_bytes(tensor) for tensor in mine],
        [0 if model is None else _size_in_transit(model) for model in theirs],
    )
    return lambda: {
        rank: _from_bytes(data, model)
        for rank, data, model in zip(transport.ranks, arrival(), theirs, strict=True)
        if model is not None
    }


def make_up(tensor: Tensor, like: Tensor | None = None) -> None:
    """What an absent rank sends. With `like`, its values are repeated or cut off to fit."""
    if like is None or not like.numel() or (_is_shapes_only() and not _travels(tensor)):
        tensor.fill_(tensor.is_floating_point())
        native.set_made_up(tensor, True)
    elif like.numel() == tensor.numel():
        tensor.copy_(like.reshape(tensor.shape))
    else:
        repeated = like.flatten().repeat(-(-tensor.numel() // like.numel()))
        tensor.copy_(repeated[: tensor.numel()].view(tensor.shape))


def store(received: dict[int, Tensor], outs: Parts, members: Members) -> None:
    """An absent rank sends us what its mirror does."""
    for rank, values in received.items():
        outs[rank].copy_(values)  # type: ignore[union-attr]
    for source, ranks in members.absent:
        if isinstance(outs, Tensor):
            outs[ranks.start : ranks.stop].copy_(received[source])
        elif source in received:
            for out in outs[ranks.start : ranks.stop]:
                if out is not None and out.numel():
                    make_up(out, received[source])


def send(transport: Transport, tensor: Tensor, peer: int, tag: int) -> Finish:
    return _send_bytes(transport, _as_bytes(tensor).clone(), peer, tag)


def _send_bytes(transport: Transport, data: Tensor, peer: int, tag: int) -> Finish:
    wait = transport.send(data, peer, tag)

    def deliver() -> None:
        with contextlib.suppress(RuntimeError):  # the peer has gone, which its own exit shows
            wait()

    # Gloo's send is not over until the peer receives, and a small one of NCCL's is.
    is_taken = background.run((transport, "delivery", peer, tag), deliver)
    return (lambda: None) if is_taken else deliver


def receive(transport: Transport, tensor: Tensor, peer: int, tag: int) -> Finish:
    wait = transport.receive(data := new_bytes(_size_in_transit(tensor)), peer, tag)
    return lambda: (wait(), tensor.copy_(_from_bytes(data, tensor)))


def send_text(transport: Transport, text: bytes, length: int, peer: int, tag: int) -> None:
    _send_bytes(transport, _from_text(text, length), peer, tag)


def receive_text(transport: Transport, length: int, peer: int, tag: int) -> Callable[[], bytes]:
    wait = transport.receive(data := new_bytes(length), peer, tag)
    return lambda: (wait(), _as_text(data))[1]
