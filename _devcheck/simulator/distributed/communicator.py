"""NCCL's rules of set-up: when a group connects, on which GPU, and whom that holds."""

import datetime
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist

from ..errors import reporter
from . import ownership
from .group import Group
from .nccl_memory import Buffers
from .transport import Transport


class Communicator:
    def __init__(self, group: Group) -> None:
        """It waits for nobody."""
        self.group, self.buffers = group, Buffers(group.global_ranks, group.rank)
        self.devices: set[torch.device] = set()
        self.bound_device: torch.device | None = None  # of an eager group
        # A lazy group's single sends and receives have a communicator for each peer. None is all.
        self.transports: dict[int | None, Transport] = {}
        self._joined: set[tuple[torch.device | None, int | None]] = set()
        self._greeted: set[int] = set()

    def barrier_device(self, device_ids: list[int]) -> torch.device:
        """As ProcessGroupNCCL::guessDeviceId does."""
        if device_ids:
            return torch.device("cuda", device_ids[0])
        # A node of the real cluster may well have no more GPUs than ranks.
        count = min(torch.cuda.device_count(), ownership.ranks_per_node())
        guess = torch.device("cuda", self.group.roster.rank % count)
        return self.bound_device or min(self.devices, key=lambda it: it.index, default=guess)

    def join(
        self, device: torch.device | None, op: str, text: str, peer: int | None = None
    ) -> None:
        """The first call on each device holds the host until every rank has made one.

        `device` is None for CPU tensors that --keep-going lets through.
        """
        if (device, peer) in self._joined or (device is None and peer in self.transports):
            return
        if device and self.bound_device not in (None, device):
            raise self._unbound(device, op)
        if (None, peer) in self._joined:
            self._joined.remove((None, peer))
        else:
            self._connect(device, op, text, peer)
        self._joined.add((device, peer))
        if device:
            self.devices.add(device)
            ownership.own.add(ownership.identity(device.index))
            ownership.collect_strays()

    def _connect(self, device: torch.device | None, op: str, text: str, peer: int | None) -> None:
        group = self.group
        pair = None if peer is None else sorted([group.rank, peer])
        ranks = list(filter(group.members.is_played, pair)) if pair else group.members.played
        own = device and [ownership.identity(device.index), device.index]
        theirs = group.meet(text, {f"connecting {pair}": ranks}, own)
        if peer not in self.transports:
            self.transports[peer] = group.open_transport(ranks)
        self._check_gpus({**theirs, group.rank: own}, op)

    def _check_gpus(self, gpus: dict[int, Any], op: str) -> None:
        users: dict[str, int] = {}
        for rank, (gpu, index) in sorted(it for it in gpus.items() if it[1]):
            if (first := users.setdefault(gpu, rank)) != rank:
                raise self._duplicate(first, rank, index, op)
            if rank != self.group.rank:
                ownership.others[gpu] = self.group.global_ranks[rank]

    def greet(self, peers: Iterable[int], text: str) -> None:
        """The first send or receive between two ranks holds the host until both have made one."""
        group = self.group
        if new := set(filter(group.members.is_played, peers)) - self._greeted:
            pairs = {f"greeting {sorted([group.rank, peer])}": [peer] for peer in sorted(new)}
            with group.together(text, dict(pairs)):
                self._greeted |= new

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        if not self.group.is_mirrored:
            self.group.timeout = timeout
            for transport in self.transports.values():
                transport.set_timeout(timeout)

    def _unbound(self, device: torch.device, op: str) -> Exception:
        finding = reporter.current().here(
            "device-mismatch",
            f"a collective's tensor is on {device}, and its group is bound to {self.bound_device}",
            op,
            "move it to the GPU that init_process_group got as device_id",
        )
        words = "Attempt to perform collective on tensor not on device passed to init_process_group"
        return reporter.current().error(dist.DistBackendError, words, finding)

    def _duplicate(self, first: int, second: int, index: int, op: str) -> Exception:
        finding = reporter.current().here(
            "duplicate-device",
            f"ranks {first} and {second} of one node both use cuda:{index}",
            op,
            'NCCL needs one GPU per rank; call torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))'
            " before making CUDA tensors",
        )
        words = (
            "NCCL error: invalid usage\nDuplicate GPU detected : "
            f"rank {first} and rank {second} both on CUDA device {index}"
        )
        return reporter.current().error(dist.DistBackendError, words, finding)
