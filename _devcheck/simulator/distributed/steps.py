"""The steps that a call comes to: an exchange among all ranks, a send or a receive."""

import dataclasses
import functools
from collections.abc import Iterable

from torch import Tensor

from .. import native
from ..errors import reporter
from . import absent, agreement, transfers
from .agreement import Signature, contents
from .group import Group
from .pace import Pace
from .transfers import Finish, Parts, Post
from .transport import Transport
from .watcher import Need, watcher

# NCCL's DEFAULT_BUFFSIZE, in src/init.cc. A larger send ends only when its receive has begun.
BUFFERED_BYTES = 4 << 20
_BYTES_OF_A_TIME = 32
GLOO_COLLECTIVES = "gloo collectives"
_HEADER, _DATA, _READY = range(3)  # NCCL has no tags, so ours tell the parts of a message apart


@dataclasses.dataclass(frozen=True)
class Route:
    """How a call reaches the other ranks."""

    group: Group
    transport: Transport
    is_nccl: bool  # or else it is left to gloo's own rules
    is_pair: bool = False  # a communicator of two, whose calls do not meet the group's
    pace: Pace = dataclasses.field(default_factory=Pace)


@dataclasses.dataclass(frozen=True)
class Step:
    post: Post
    text: str = ""
    need: Need | None = None


def _signature(op: str, sends: Iterable[Tensor | None], outs: Iterable[Tensor | None]) -> Signature:
    sides = [list(map(contents, side)) for side in (sends, outs)]
    return Signature(
        op, sides[0], sides[1], watcher.rank, native.current_site(), watcher.is_cut_short
    )


def _size(op: str, sends: Parts, outs: Parts) -> int:
    """As _devcheck/timing/network.py counts it."""
    if not reporter.current().settings.reports_time:
        return 0
    if op in ("all_reduce", "reduce", "broadcast"):
        return next((it.nbytes for side in (sends, outs) for it in side if it is not None), 0)
    sides = [outs] if op == "all_gather" else [sends] if op == "reduce_scatter" else [sends, outs]
    return max(
        side.nbytes if isinstance(side, Tensor) else sum(it.nbytes for it in side if it is not None)
        for side in sides
    )


def collective(route: Route, op: str, sends: Parts, outs: Parts, post: Post) -> Step:
    ranks = route.transport.ranks
    route.pace.add(name := op.partition(" ")[0], _size(name, sends, outs))
    if len(ranks) == 1:
        return Step(post)
    if not route.is_nccl:
        return Step(post, f"gloo's {op}", route.group.need(GLOO_COLLECTIVES))
    signature = _signature(op, (sends[it] for it in ranks), (outs[it] for it in ranks))

    def agree_and_post() -> Finish:
        shared = transfers.share(
            route.transport, signature.encode(route.pace.start), Signature.length(len(ranks))
        )
        everyone = list(map(Signature.decode, shared))
        route.group.agreement.check(everyone)
        route.pace.waits_for(max(each.start for each in everyone))
        return post()

    return Step(agree_and_post, str(signature), route.group.need("collectives"))


@dataclasses.dataclass(frozen=True)
class Transfer:
    """One side of a send."""

    route: Route
    peer: int
    view: Tensor
    tag: int  # which only gloo heeds

    def _need(self, source: int, target: int, needs_peer: bool) -> Need:
        channel = f"{source} to {target}" + " alone" * self.route.is_pair
        channel = channel if self.route.is_nccl else f"gloo {channel} {self.tag}"
        return self.route.group.need(channel, [self.peer] * needs_peer)

    def _is_to_nobody(self) -> bool:
        if is_absent := not self.route.group.members.is_played(self.peer):
            absent.note_peer(self.route.group, self.peer)
        return is_absent

    def send(self) -> Step:
        group, transport, peer = self.route.group, self.route.transport, self.peer
        (pace := self.route.pace).add("send", self.view.nbytes, peer)
        if self._is_to_nobody():
            return Step(lambda: tuple)
        if not self.route.is_nccl:
            plain = functools.partial(transfers.send, transport, self.view, peer, self.tag)
            return Step(plain, "gloo's send", self._need(group.rank, peer, False))
        signature = _signature("send", [self.view], [])
        is_large = self.view.nbytes > BUFFERED_BYTES

        def post() -> Finish:
            transfers.send_text(
                transport, signature.encode(pace.start), Signature.length(1), peer, _HEADER
            )
            sent = transfers.send(transport, self.view, peer, _DATA)
            if not is_large:
                return sent
            ready = transfers.receive_text(transport, _BYTES_OF_A_TIME, peer, _READY)
            return lambda: pace.waits_for(float(ready()))

        return Step(post, str(signature), self._need(group.rank, peer, is_large))

    def receive(self) -> Step:
        group, transport, peer = self.route.group, self.route.transport, self.peer
        (pace := self.route.pace).add("recv", self.view.nbytes, peer)
        if self._is_to_nobody():
            return Step(lambda: functools.partial(transfers.make_up, self.view))
        if not self.route.is_nccl:
            plain = functools.partial(transfers.receive, transport, self.view, peer, self.tag)
            return Step(plain, "gloo's recv", self._need(peer, group.rank, True))
        signature = _signature("recv", [], [self.view])

        def post() -> Finish:
            theirs = transfers.receive_text(transport, Signature.length(1), peer, _HEADER)
            if self.view.nbytes > BUFFERED_BYTES:
                transfers.send_text(transport, b"%r" % pace.start, _BYTES_OF_A_TIME, peer, _READY)

            def finish() -> None:
                agreement.check_transfer(sender := Signature.decode(theirs()), signature)
                pace.waits_for(sender.start)
                transfers.receive(transport, self.view, peer, _DATA)()

            return finish

        return Step(post, str(signature), self._need(peer, group.rank, True))
