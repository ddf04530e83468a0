"""The steps that a call comes to: an exchange among all ranks, a send or a receive."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import native
from . import agreement, transfers
from .agreement import Signature, contents
from .communicator import Communicator
from .transfers import Finish, Post
from .watcher import Need, watcher

# NCCL's DEFAULT_BUFFSIZE, in src/init.cc. A larger send ends only when its receive has begun.
BUFFERED_BYTES = 4 << 20


def _signature(op: str, sends: Sequence[Tensor | None], outs: Sequence[Tensor | None]) -> Signature:
    sides = [list(map(contents, side)) for side in (sends, outs)]
    return Signature(
        op, sides[0], sides[1], watcher.rank, native.current_site(), watcher.is_cut_short
    )


@dataclasses.dataclass(frozen=True)
class Step:
    post: Post
    text: str = ""
    need: Need | None = None  # None in a gloo group, which is left to gloo's own rules


def collective(
    backend: Any, op: str, sends: Sequence[Tensor | None], outs: Sequence[Tensor | None], post: Post
) -> Step:
    communicator: Communicator | None = getattr(backend, "communicator", None)
    if communicator is None or communicator.size == 1:
        return Step(post)
    signature = _signature(op, sends, outs)

    def agree_and_post() -> Finish:
        shared = transfers.share(backend, signature.encode(), Signature.length(backend.size()))
        agreement.check_collective(list(map(Signature.decode, shared)))
        return post()

    return Step(agree_and_post, str(signature), communicator.need("collectives"))


@dataclasses.dataclass(frozen=True)
class Transfer:
    """One side of a send. NCCL has no tags, so ours only tell the parts of a message apart."""

    backend: Any
    peer: int
    view: Tensor
    is_on_own_lane: bool  # the pair's, as against the group's; the two do not meet

    @property
    def _tags(self) -> range:
        return range(3 * self.is_on_own_lane, 3 * self.is_on_own_lane + 3)

    def _need(self, source: int, target: int, needs_peer: bool) -> Need:
        channel = f"{source} to {target}" + " alone" * self.is_on_own_lane
        communicator: Communicator = self.backend.communicator
        return communicator.need(channel, [self.peer] * needs_peer)

    def send(self) -> Step:
        backend, peer, (header, data, ready) = self.backend, self.peer, self._tags
        signature = _signature("send", [self.view], [])
        is_large = self.view.nbytes > BUFFERED_BYTES

        def post() -> Finish:
            transfers.send_text(backend, signature.encode(), Signature.length(1), peer, header)
            sent = transfers.send(backend, self.view, peer, data)
            return transfers.receive_text(backend, 1, peer, ready) if is_large else sent

        return Step(post, str(signature), self._need(backend.rank(), peer, is_large))

    def receive(self) -> Step:
        backend, peer, (header, data, ready) = self.backend, self.peer, self._tags
        signature = _signature("recv", [], [self.view])

        def post() -> Finish:
            theirs = transfers.receive_text(backend, Signature.length(1), peer, header)
            if self.view.nbytes > BUFFERED_BYTES:
                transfers.send_text(backend, b"", 1, peer, ready)

            def finish() -> None:
                agreement.check_transfer(Signature.decode(theirs()), signature)
                transfers.receive(backend, self.view, peer, data)()

            return finish

        return Step(post, str(signature), self._need(peer, backend.rank(), True))
