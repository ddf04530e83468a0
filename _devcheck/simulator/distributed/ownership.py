"""Which GPU is whose: NCCL's one GPU per rank, and data put on another rank's."""

import dataclasses
import os
import socket

import torch
import torch.distributed as dist

from _devcheck.blame import hints
from _devcheck.blame.source import Origin
from _devcheck.findings.record import Finding

from .. import native
from ..errors import reporter

_own: set[str] = set()
_others: dict[str, int] = {}  # the GPUs of other ranks, with their global ranks
_reported: dict[tuple[object, int], int] = {}
_rank: int | None = None


def global_rank() -> int | None:
    global _rank
    if dist.is_initialized():
        _rank = dist.get_rank()
    elif _rank is None and os.environ.get("RANK", "").isdecimal():
        return int(os.environ["RANK"])
    return _rank


def _identity(index: int) -> str:
    # Launchers number their nodes, which lets several of them share one machine.
    node = os.environ.get("GROUP_RANK") or os.environ.get("NODE_RANK") or "0"
    return f"{socket.gethostname()}/{node}/{native.visible_devices()[index]}"


@dataclasses.dataclass
class Communicator:
    """What NCCL learns when it connects a group: every rank's host and GPU."""

    store: dist.Store
    rank: int
    size: int
    devices: set[torch.device] = dataclasses.field(default_factory=set)
    peers: dict[int, str] = dataclasses.field(default_factory=dict)

    def join(self, device: torch.device, op: str, peer: int | None = None) -> None:
        """Raise if another rank uses `device`. A collective waits to hear from every rank."""
        if device in self.devices and len(self.peers) == self.size - 1:
            return
        own = _identity(device.index)
        if not self.devices:
            self.store.set(f"devcheck/{self.rank}", f"{global_rank() or 0} {own}")
        for other in set(range(self.size) if peer is None else [peer]) - {self.rank, *self.peers}:
            if peer is None or self.store.check([f"devcheck/{other}"]):
                number, _, gpu = self.store.get(f"devcheck/{other}").decode().partition(" ")
                self.peers[other], _others[gpu] = gpu, int(number)
        for other, gpu in self.peers.items():
            if gpu == own and peer in (None, other):
                raise self._duplicate(other, device, op)
        self.devices.add(device)
        _own.add(own)
        collect_strays()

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


def collect_strays() -> None:
    for site, index, count in native.placement_counts() if _own else ():
        gpu, device = _identity(index), torch.device("cuda", index)
        new = count - _reported.get((site, index), 0)
        if site is None or gpu in _own or gpu not in _others or new == 0:
            continue
        _reported[site, index] = count
        active = reporter.current()
        message = f"data was put on {device}, which is rank {_others[gpu]}'s GPU"
        finding = Finding.of(
            "stray-device", message, count=new, location=active.explainer.place(site)
        )
        evidence = hints.Evidence(device, device, Origin(site))
        active.ledger.add(active.explainer.with_hint(finding, evidence))


def install() -> None:
    reporter.current().ledger.rank = global_rank
    reporter.current().collectors.append(collect_strays)
    os.register_at_fork(after_in_child=_own.clear)
