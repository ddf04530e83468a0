"""An estimate of the device memory that NCCL takes for each communicator, outside PyTorch's count.

The buffers' sizes are those of NCCL 2.30. It connects an algorithm or a peer at its first use, and
finds the number of channels by searching the machine's topology, for which we assume a usual one.
"""

import collections
import os
from collections.abc import Hashable, Sequence

from .. import process_life
from ..errors import reporter
from . import ownership

_MIB = 1 << 20
# src/transport/p2p.cc: 4 MiB, 0.5 MiB and 4.7 MiB for the three protocols at the receiver, and each
# side rounded up to 2 MiB.
_SENDER, _RECEIVER = 2 * _MIB, 10 * _MIB
# src/transport/nvls.cc: for each GPU of the node, 16 channels of 2 buffers of 8 steps of 128 KiB.
_MULTICAST = 32 * _MIB
# src/transport/net.cc: the sends to other nodes share, for each channel and direction, 16 steps.
_SHARED_BY_NETWORK_PEERS = 2 * 16 * 128 * 1024
_PEERS_IN_A_BATCH = 8
_WITH_EVERY_PEER = ("alltoall", "gather", "scatter")

by_device = collections.Counter[int]()  # of the communicators that are open
most_by_device = collections.Counter[int]()
process_life.after_fork.extend([by_device.clear, most_by_device.clear])


class Buffers:
    def __init__(self, ranks: Sequence[int], rank: int) -> None:
        self._ranks, self._rank = ranks, rank
        self._calls: set[Hashable] = set()
        self._held: dict[tuple[int, Hashable], int] = {}  # by device and use

    def note(self, device: int, op: str, peer: int | None, is_pair: bool) -> None:
        if (call := (device, op, peer, is_pair)) in self._calls or len(self._ranks) == 1:
            return
        self._calls.add(call)
        for use, size in self._uses(op, peer, is_pair).items():
            if (device, use) not in self._held:
                self._held[device, use] = size
                by_device[device] += size
        most_by_device[device] = max(most_by_device[device], by_device[device])

    def release(self) -> None:
        while self._held:
            (device, _), size = self._held.popitem()
            by_device[device] -= size

    def _uses(self, op: str, peer: int | None, is_pair: bool) -> dict[Hashable, int]:
        per_node, gpu = ownership.ranks_per_node(), reporter.current().settings.profile
        members = [self._rank, peer] if peer is not None and is_pair else range(len(self._ranks))
        node = self._ranks[self._rank] // per_node
        near = [it for it in members if self._ranks[it] // per_node == node]
        is_one_node = len(near) == len(members)
        channels = 4 if not gpu.nvlink or len(near) == 1 else 24 if is_one_node else 16
        channels = min(channels, int(os.environ.get("NCCL_MAX_NCHANNELS") or channels))
        if peer is None and not op.startswith(_WITH_EVERY_PEER):
            ring = channels * (_SENDER + _RECEIVER)
            if not op.startswith(("allreduce", "barrier")):
                return {"ring": ring}
            has_multicast = gpu.has_multicast and len(near) > 2
            neighbours = min(len(members) - 1, 2)
            return {
                "ring": ring,
                "tree": ring * neighbours,
                "multicast": _MULTICAST * len(near) * has_multicast,
            }
        # src/graph/paths.cc, ncclTopoComputeP2pChannels
        channels = 1 << (channels - 1).bit_length()
        each = channels if gpu.nvlink and is_one_node else 2
        each = 1 if not is_one_node and each * len(members) > channels * _PEERS_IN_A_BATCH else each
        sides = {"send": [_SENDER], "recv_": [_RECEIVER]}.get(op, [_SENDER, _RECEIVER])
        peers = [it for it in near if it != self._rank and peer in (None, it)]
        uses: dict[Hashable, int] = {
            (it, side, is_pair): each * side for it in peers for side in sides
        }
        if not is_one_node and peer not in near:
            uses["network", is_pair and peer] = channels * _SHARED_BY_NETWORK_PEERS
        return uses
