"""The order in which a communicator does its work.

Collectives form one lane, and each direction to each peer another, as NCCL gives point-to-point
calls streams of their own. A piece follows its lane's last one, and any that shares its memory.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import native
from . import background
from .transfers import Finish, Post

COLLECTIVES = "collectives"


@dataclasses.dataclass(frozen=True)
class Span:
    """The host addresses that a piece touches."""

    start: int
    end: int
    is_written: bool

    @classmethod
    def of(cls, view: Tensor, is_written: bool) -> "Span":
        last = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
        length = (last + 1) * view.itemsize if view.numel() else 0
        return cls(view.data_ptr(), view.data_ptr() + length, is_written)

    def conflicts_with(self, other: "Span") -> bool:
        overlaps = self.start < other.end and other.start < self.end
        return overlaps and (self.is_written or other.is_written)


@dataclasses.dataclass(eq=False)
class Piece:
    """One call's work."""

    call: str  # the op and the caller's line, for an error that surfaces elsewhere
    lane: Hashable
    work: Any
    posts: Sequence[Post]
    spans: Sequence[Span] = ()
    after: Sequence[Any] = ()  # works
    finishes: list[Finish] | None = None

    def conflicts_with(self, other: "Piece") -> bool:
        return any(mine.conflicts_with(theirs) for mine in self.spans for theirs in other.spans)

    def post(self) -> None:
        if self.finishes is None:
            self.finishes = [post() for post in self.posts]


class Schedule:
    def __init__(self, rank: int, is_nccl: bool) -> None:
        self._rank, self._is_nccl = rank, is_nccl
        self._lock = threading.RLock()
        self._unfinished: dict[Hashable, dict[Piece, None]] = {}  # by lane, oldest first
        self._group: list[Piece] | None = None

    def submit(self, piece: Piece, is_quick: bool = False, blocks: bool = False) -> None:
        """Start `piece`. One that `is_quick` needs no other rank, and is done here if it can be."""
        with self._lock:
            previous = next(reversed(self._unfinished.get(piece.lane, {})), None)
            is_held = previous is not None and previous.finishes is None
            # Behind a piece that is held back, its own lane needs no search.
            conflicts = self._conflicts(piece, skip_own_lane=is_held)
            piece.after = [each.work for each in (previous, *conflicts) if each]
            self._unfinished.setdefault(piece.lane, {})[piece] = None
            if self._group is not None:
                self._group.append(piece)
            is_free = not (is_held or conflicts)
            if is_free:
                self._attempt(piece, piece.post)
            # A gloo group's CPU collectives go round us, so none of ours may be posted late.
            blocks |= (is_free and is_quick) or not (is_free or self._is_nccl)
            if not blocks:
                blocks = not background.run((self, piece.lane), lambda: self._run_aside(piece))
        if blocks:
            self._run(piece)

    def _conflicts(self, piece: Piece, skip_own_lane: bool) -> list[Piece]:
        # The sends and receives of one group run side by side.
        beside = set(self._group or ()) if piece.lane != COLLECTIVES else ()
        return [
            other
            for lane, pieces in self._unfinished.items()
            if not (skip_own_lane and lane == piece.lane)
            for other in pieces
            if other not in beside and piece.conflicts_with(other)
        ]

    def _run(self, piece: Piece) -> None:
        def complete() -> None:
            for work in piece.after:
                work.wait()
            piece.post()
            for finish in piece.finishes or ():
                finish()

        self._attempt(piece, complete)
        self._retire(piece, None)

    def _run_aside(self, piece: Piece) -> None:
        with contextlib.suppress(Exception):  # whoever waits for its work gets the error
            self._run(piece)

    def _attempt(self, piece: Piece, step: Finish) -> None:
        try:
            with torch.inference_mode():
                step()
        except BaseException as error:
            self._retire(piece, f"{piece.call} failed: {error}")
            raise

    def _retire(self, piece: Piece, failure: str | None) -> None:
        with self._lock:
            del self._unfinished[piece.lane][piece]
        native.complete_work(piece.work, failure)

    def start_group(self) -> None:
        self._group = []

    def end_group(self, device: int) -> Any:
        """One work for all the pieces since start_group()."""
        members, self._group = [piece.work for piece in self._group or ()], None
        work = native.join_works(self._rank, device, members)
        waits: list[Post] = [lambda member=member: member.wait for member in members]  # type: ignore[misc]
        self.submit(Piece("a coalesced group", "groups", work, waits))
        return work

    def wait(self) -> None:
        with self._lock:
            works = [piece.work for pieces in self._unfinished.values() for piece in pieces]
        for work in works:
            work.wait()
