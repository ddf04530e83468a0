"""What carries bytes among the played ranks of a communicator. All tensors here are on the host."""

import datetime
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from .. import native

Wait = Callable[[], object]
_ProcessGroupGloo: Any = dist.ProcessGroupGloo


def new_bytes(count: int) -> Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cpu")


class Transport(Hashable, Protocol):
    """No call waits. Each returns a function that does."""

    ranks: Sequence[int]  # in their group

    def exchange(
        self, parts: Sequence[Tensor], sizes: Sequence[int]
    ) -> Callable[[], Sequence[Tensor]]:
        """Send each of `ranks` its part, and receive that many bytes from each."""

    def barrier(self) -> Wait: ...

    def send(self, data: Tensor, peer: int, tag: int) -> Wait: ...

    def receive(self, data: Tensor, peer: int, tag: int) -> Wait: ...

    def set_timeout(self, timeout: datetime.timedelta) -> None: ...


class Alone:
    """For a group with one played rank."""

    def __init__(self, rank: int) -> None:
        self.ranks: Sequence[int] = [rank]

    def exchange(
        self, parts: Sequence[Tensor], sizes: Sequence[int]
    ) -> Callable[[], Sequence[Tensor]]:
        if len(parts[0]) != sizes[0]:
            raise RuntimeError(f"a rank sends itself {len(parts[0])} bytes, and expects {sizes[0]}")
        copy = parts[0].clone()
        return lambda: [copy]

    def barrier(self) -> Wait:
        return tuple

    def send(self, data: Tensor, peer: int, tag: int) -> Wait:
        raise ValueError(f"rank {peer} is not in this group")

    receive = send

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        """It waits for nobody."""


class Gloo:
    def __init__(self, backend: Any, ranks: Sequence[int]) -> None:
        self._backend, self.ranks = backend, ranks

    @classmethod
    def connect(
        cls,
        store: dist.Store,
        ranks: Sequence[int],
        rank: int,
        timeout: datetime.timedelta,
        is_local: bool,
    ) -> "Gloo":
        """Holds the host until all of `ranks` have come."""
        if not is_local:
            return cls(_ProcessGroupGloo(store, ranks.index(rank), len(ranks), timeout), ranks)
        # The job's variables may name an interface of the cluster.
        options = _ProcessGroupGloo._Options()
        options._devices = [_ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = timeout
        return cls(_ProcessGroupGloo(store, ranks.index(rank), len(ranks), options), ranks)

    def exchange(
        self, parts: Sequence[Tensor], sizes: Sequence[int]
    ) -> Callable[[], Sequence[Tensor]]:
        arrived, sent = new_bytes(sum(sizes)), torch.cat(list(parts))
        work = native.exchange_bytes(self._backend, arrived, sent, sizes, list(map(len, parts)))
        return lambda: (work.wait(), arrived.split(list(sizes)))[1]

    def barrier(self) -> Wait:
        return self._backend.barrier().wait  # type: ignore[no-any-return]

    def send(self, data: Tensor, peer: int, tag: int) -> Wait:
        return self._backend.send([data], self.ranks.index(peer), tag).wait  # type: ignore[no-any-return]

    def receive(self, data: Tensor, peer: int, tag: int) -> Wait:
        return self._backend.recv([data], self.ranks.index(peer), tag).wait  # type: ignore[no-any-return]

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        (getattr(self._backend, "set_timeout", None) or self._backend._set_default_timeout)(timeout)
