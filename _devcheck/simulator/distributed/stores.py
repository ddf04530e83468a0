"""--world-size: stores that no other machine serves, and in which absent ranks have written too."""

import datetime
import functools
import os
import re
import time
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from _devcheck.session import launcher

from ..errors import reporter
from ..patching import Patch
from . import cluster

_FileStore = dist.FileStore
_NEVER_ALL = 1 << 30  # workers, the last of which would remove the file
_NUMBER = re.compile(r"[0-9]{1,9}")
# Keeps them alive: C++ keeps only their base.
_stores: list["MirroredStore"] = []


@functools.cache
def _file(pid: int) -> dist.Store:
    job = os.environ.get(launcher.JOB_VARIABLE, "")
    return _FileStore(f"{reporter.current().ledger.session.spool}/store-{job}", _NEVER_ALL)


def shared(name: str) -> dist.Store:
    """Among the played ranks."""
    return dist.PrefixStore(name, _file(os.getpid()))


class MirroredStore(dist.Store):
    """A key with an absent rank's number in it reads as the same key of that rank's mirror."""

    timeout: datetime.timedelta

    def __init__(self, name: str, users: int | None) -> None:
        super().__init__()
        self._store, self._mirrored = shared(f"store {name}"), shared(f"mirrored {name}")
        self._world, self._rank = cluster.world(), int(os.environ.get(launcher.RANK_VARIABLE, -1))
        is_for_all = users in (None, -1, self._world.size)
        self._weight = self._world.weights.get(self._rank, 1) if is_for_all else 1
        _stores.append(self)

    @staticmethod
    def _readings(key: str) -> Iterator[tuple[int, str]]:
        """Each number in it that may be a rank, and the key without that number."""
        for found in _NUMBER.finditer(key):
            yield int(found[0]), f"{key[: found.start()]}\0{key[found.end() :]}"

    def _find(self, key: str) -> tuple[dist.Store, str] | None:
        if self._store.check([key]):
            return self._store, key
        for rank, pattern in self._readings(key):
            mirror = self._world.mirror(rank)
            if mirror != rank < self._world.size and self._mirrored.check([f"{mirror} {pattern}"]):
                return self._mirrored, f"{mirror} {pattern}"
        return None

    def _wait_for(self, key: str, timeout: datetime.timedelta | None) -> tuple[dist.Store, str]:
        deadline = time.monotonic() + (timeout or self.timeout).total_seconds()
        while not (found := self._find(key)):
            if time.monotonic() > deadline:
                raise dist.DistStoreError(f"wait timeout: no played rank has set the key {key!r}")
            time.sleep(0.01)
        return found

    def _own_patterns(self, key: str) -> list[str]:
        return [f"{rank} {pattern}" for rank, pattern in self._readings(key) if rank == self._rank]

    def set(self, key: str, value: Any) -> None:
        for pattern in self._own_patterns(key):
            self._mirrored.set(pattern, value)
        self._store.set(key, value)

    def get(self, key: str) -> bytes:
        store, found = self._wait_for(key, None)
        return store.get(found)

    def add(self, key: str, value: int) -> int:
        return self._store.add(key, value * self._weight)

    def wait(self, keys: list[str], timeout: datetime.timedelta | None = None) -> None:
        for key in keys:
            self._wait_for(key, timeout)

    def check(self, keys: list[str]) -> bool:
        return all(map(self._find, keys))

    def compare_set(self, key: str, expected_value: Any, desired_value: Any) -> bytes:
        return self._store.compare_set(key, expected_value, desired_value)

    def delete_key(self, key: str) -> bool:
        for pattern in self._own_patterns(key):
            self._mirrored.delete_key(pattern)
        return self._store.delete_key(key)

    def num_keys(self) -> int:
        return self._store.num_keys()

    def clone(self) -> "MirroredStore":
        return self


class TCPStore(MirroredStore):
    libuvBackend = True

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: datetime.timedelta = datetime.timedelta(minutes=5),
        *_: Any,
        **__: Any,
    ) -> None:
        self.host, self.port = host_name, port or 1024 + os.getpid() % 60000
        super().__init__(str(self.port), world_size)
        self.set_timeout(timeout)


class FileStore(MirroredStore):
    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path = file_name
        super().__init__(file_name, world_size)


def install() -> None:
    reason = "stores under --world-size"
    Patch("torch.distributed", reason, also_in="torch.distributed").replace(
        TCPStore=TCPStore, FileStore=FileStore
    )
    # It counts the ranks of a subgroup, for which the world's weights are wrong.
    Patch("torch.distributed.distributed_c10d", reason).replace(
        _store_based_barrier=lambda *_, **__: None
    )
