"""The order in which a group does its work.

As with NCCL, a group has one lane, and in a group that connects lazily each pair of ranks has
another for its ungrouped sends and receives. A lane's calls run in order, each after the calls
that precede it on its stream. None of this holds the host.
"""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from .. import native
from . import background
from .steps import Step
from .transfers import Finish
from .watcher import watcher

GROUP = "group"
_MOST_QUEUED = 1024  # in a lane; a GPU's queue too holds the host when it is full

unfinished: dict[int, native.Flight] = {}
failed: list[native.Flight] = []


@dataclasses.dataclass
class Lane:
    stream: torch.Stream
    last: native.Mark | None = None
    queued: collections.deque[native.Flight] = dataclasses.field(default_factory=collections.deque)


@dataclasses.dataclass(eq=False)
class _Piece:
    """The work of one call, or of one group of calls."""

    call: str  # the op and the caller's line, for an error that surfaces elsewhere
    flight: native.Flight
    steps: Sequence[Step]
    after: Sequence[native.Flight]
    finishes: list[Finish] | None = None
    before_end: Callable[[], object] = tuple

    def post(self, is_the_program: bool) -> None:
        if self.finishes is None:
            for flight in self.after:
                flight.wait(is_the_program)
            self.finishes = [step.post() for step in self.steps]

    def run(self, is_the_program: bool = False) -> None:
        def complete() -> None:
            self.post(is_the_program)
            for finish in self.finishes or ():
                finish()

        self.attempt(complete)
        self._retire(None)

    def attempt(self, step: Callable[[], object]) -> None:
        try:
            with torch.inference_mode():
                native.run_uncounted(step)  # its buffers are not the program's
        except BaseException as error:
            watcher.look()  # gloo's connection closes when a rank exits
            self._retire(f"{self.call} failed: {error}")
            raise

    def _retire(self, failure: str | None) -> None:
        self.before_end()
        watcher.end(self.flight.number)
        if failure:
            failed.append(self.flight)
        self.flight.end(failure)
        del unfinished[self.flight.number]


class Schedule:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.group: list[Any] | None = None  # the calls since a group of them began
        self._lanes: dict[Hashable, Lane] = {}

    def lane(self, name: Hashable, device: torch.device) -> Lane:
        if (name, device) not in self._lanes:
            number = native.communicator_stream(device.index)
            self._lanes[name, device] = Lane(torch.Stream(number, device.index, 1))
        return self._lanes[name, device]

    def wait(self) -> None:
        for lane in list(self._lanes.values()):
            for flight in list(lane.queued):
                flight.wait(True)
            if lane.last and not native.capture_number(lane.stream):
                lane.last.hold_back(lane.stream)
                lane.stream.query()  # so that the host knows


def _begin(op: str, flight: native.Flight, steps: Sequence[Step]) -> _Piece:
    site, after = native.current_site(), flight.take_predecessors()
    text = steps[0].text if len(steps) == 1 else " with ".join(dict.fromkeys(s.text for s in steps))
    needs = [step.need for step in steps if step.need]
    watcher.begin(flight.number, text, needs, [each.number for each in after])
    unfinished[flight.number] = flight
    return _Piece(f"{op}, called at {site[0]}:{site[1]}," if site else op, flight, steps, after)


def _run_aside(lane: Hashable, piece: _Piece, when_done: Callable[[], object] = tuple) -> None:
    def run() -> None:
        with contextlib.suppress(Exception):  # whoever waits for its work gets the error
            piece.run()
        when_done()

    if not background.run(lane, run):
        run()


def submit(
    lane: Lane,
    op: str,
    flight: native.Flight,
    steps: Sequence[Step],
    before_end: Callable[[], object],
) -> None:
    piece = _begin(op, flight, steps)
    piece.before_end = before_end
    if not piece.after and not any(step.need for step in steps):  # a group of one rank
        return piece.run()
    lane.queued.append(flight)
    _run_aside(id(lane), piece, lane.queued.popleft)
    if len(queued := list(lane.queued)) > _MOST_QUEUED:
        queued[0].wait(True)


def submit_to_gloo(lane: Hashable, op: str, flight: native.Flight, steps: Sequence[Step]) -> None:
    """A gloo group's CPU collectives go round us, so none of ours may be posted late."""
    piece = _begin(op, flight, steps)
    piece.attempt(lambda: piece.post(True))
    _run_aside(lane, piece)
