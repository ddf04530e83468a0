"""What NCCL learns when it connects a group: who its ranks are, and which GPU each has."""

import json
import uuid
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist

from ..errors import reporter
from . import ownership, transfers
from .watcher import Need, watcher

_INTRODUCTION_BYTES = 1200  # two names and a path


class Communicator:
    def __init__(self, backend: Any, store: dist.Store) -> None:
        """All the group's ranks call this together."""
        self.store, self.rank, self.size = store, backend.rank(), backend.size()
        self.devices: set[torch.device] = set()
        self.is_eager = self._is_connected = False
        self._gpus: dict[int, str] = {}  # of the other ranks
        watcher.rank = ownership.global_rank() or 0 if dist.is_initialized() else self.rank
        own = json.dumps(
            [uuid.uuid4().hex, watcher.status_file.name, watcher.status_file.path]
        ).encode()
        everyone = list(map(json.loads, transfers.share(backend, own, _INTRODUCTION_BYTES)))
        for _, name, path in everyone:
            watcher.add_peer(name, path)
        backend.barrier().wait()  # so that none exits before its status file is open
        self.name: str = everyone[0][0]
        self.status_files: list[str] = [name for _, name, _ in everyone]

    def need(self, channel: str, peers: Iterable[int] | None = None) -> Need:
        """For a call that must meet one of each of `peers`, by default of all the other ranks."""
        ranks = range(self.size) if peers is None else peers
        return f"{self.name} {channel}", [
            self.status_files[rank] for rank in ranks if rank != self.rank
        ]

    def connect(self, text: str) -> None:
        """The first collective holds the host until every rank has made one."""
        if not self._is_connected:
            self.store.set(f"devcheck/connected/{self.rank}", "")
            with watcher.meeting(text, self.need("connecting")):
                self.store.wait([f"devcheck/connected/{rank}" for rank in range(self.size)])
            self._is_connected = True

    def join(self, device: torch.device, op: str, text: str, peer: int | None = None) -> None:
        """Raise if another rank is known to use `device`."""
        own = ownership.identity(device.index)
        if not self.devices:
            self.store.set(f"devcheck/{self.rank}", f"{ownership.global_rank() or 0} {own}")
        if peer is None:
            self.connect(text)
        if device in self.devices and len(self._gpus) == self.size - 1:
            return
        for other in set(range(self.size) if peer is None else [peer]) - {self.rank, *self._gpus}:
            if self.store.check([f"devcheck/{other}"]):
                number, _, gpu = self.store.get(f"devcheck/{other}").decode().partition(" ")
                self._gpus[other], ownership.others[gpu] = gpu, int(number)
        for other, gpu in self._gpus.items():
            if gpu == own and peer in (None, other):
                raise self._duplicate(other, device, op)
        self.devices.add(device)
        ownership.own.add(own)
        ownership.collect_strays()

    def _duplicate(self, other: int, device: torch.device, op: str) -> Exception:
        first, second = sorted([self.rank, other])
        finding = reporter.current().here(
            "duplicate-device",
            f"ranks {first} and {second} of one node both use {device}",
            op,
            'NCCL needs one GPU per rank; call torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))'
            " before making CUDA tensors",
        )
        words = (
            "NCCL error: invalid usage\nDuplicate GPU detected : "
            f"rank {self.rank} and rank {other} both on CUDA device {device.index}"
        )
        return reporter.current().error(dist.DistBackendError, words, finding)
