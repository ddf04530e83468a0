"""Who took part in a race, and what the program calls their streams."""

import dataclasses
import enum
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

import torch

from _devcheck.blame.origin import Site
from _devcheck.support.names import short_name

from .. import native
from ..errors import reporter


class Role(enum.IntEnum):
    PROGRAM = 0
    COMMUNICATOR = 1
    GRAPH_BRANCH = 2


class StreamId(NamedTuple):
    device: int
    number: int
    role: int


@dataclasses.dataclass(frozen=True)
class Party:
    """One access."""

    op: str
    is_write: bool
    site: Site | None
    captured_site: Site | None
    stream: StreamId | None  # None for the host

    @classmethod
    def of(cls, fields: tuple) -> "Party":
        op, is_write, site, captured_site, stream = fields
        return cls(op, is_write, site, captured_site, stream and StreamId(*stream))

    @property
    def name(self) -> str:
        return short_name(self.op).removeprefix("c10d::").removeprefix("triton::")


class StreamNames:
    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._variables: dict[tuple[int, int], str] = {}
        for holding in reporter.current().explainer.held(frames, torch.Stream):
            key = holding.value.device_index, holding.value.stream_id
            self._variables.setdefault(key, holding.name)

    def prose(self, stream: StreamId) -> str:
        device = f" of cuda:{stream.device}" if device_argument(stream) else ""
        if stream.role == Role.COMMUNICATOR:
            return f"NCCL's stream{device}"
        if stream.role == Role.GRAPH_BRANCH:
            return f"a branch of the graph{device}"
        if stream.number == 0:
            return f"the default stream{device}"
        name = self._variables.get(stream[:2])
        return f"stream `{name}`{device}" if name else f"a side stream{device}"

    def code(self, stream: StreamId, otherwise: str = "other_stream") -> str:
        if stream.number == 0:
            return f"torch.cuda.default_stream({device_argument(stream)})"
        return self._variables.get(stream[:2], otherwise)


def device_argument(stream: StreamId) -> str:
    """Empty where a call without one would mean the same GPU."""
    return "" if stream.device == native.current_device() else str(stream.device)
