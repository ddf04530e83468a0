"""Who the ranks of a job and of a group are, and how they meet before anything is connected."""

import collections
import contextlib
import datetime
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch.distributed as dist

from _devcheck.support.mirroring import Members

from ..errors import reporter
from .agreement import Agreement
from .transport import Alone, Gloo, Transport
from .watcher import Need, watcher

# The played ranks share this machine's cores, so how long one takes says nothing about the job.
_NO_TIMEOUT = datetime.timedelta(days=1)


class Roster:
    """The ranks of a job, with the status files of those on this machine."""

    def __init__(
        self, store: dist.Store, rank: int, members: Members, timeout: datetime.timedelta
    ) -> None:
        """It waits for nobody."""
        self.rank, self.members, self._timeout = rank, members, timeout
        # A launcher's store outlasts a process group.
        self.store = dist.PrefixStore(f"devcheck/{store.add(f'devcheck/{rank}', 1)}", store)
        self.store.set(str(rank), json.dumps([watcher.status_file.name, watcher.status_file.path]))
        self.status_files: dict[int, str] = {}
        self.group_counts = collections.Counter[str]()

    def learn(self, has_met: bool) -> None:
        """If gloo `has_met` all the ranks, any that is missing is outside the simulator."""
        if self.status_files:
            return
        ranks = [it for it in self.members.played if not has_met or self.store.check([str(it)])]
        self.store.wait(list(map(str, ranks)), self._timeout)
        for rank in ranks:
            name, path = json.loads(self.store.get(str(rank)))
            self.status_files[rank] = name
            watcher.add_peer(name, path)
        # None may exit before its status file is open, nor rank 0 before its store has been read.
        self.store.set(f"opened {self.rank}", "")
        self.store.wait([f"opened {rank}" for rank in ranks], self._timeout)
        self.store.set(f"done {self.rank}", "")
        if self.rank == 0:
            self.store.wait([f"done {rank}" for rank in ranks], self._timeout)


class Group:
    def __init__(
        self, roster: Roster, label: str, ranks: Sequence[int], timeout: datetime.timedelta
    ) -> None:
        """`ranks` are the job's. It waits for nobody."""
        self.roster, self.global_ranks, self.size = roster, ranks, len(ranks)
        self.rank = ranks.index(roster.rank)
        played = set(roster.members.played)
        self.members = Members(self.size, [i for i, rank in enumerate(ranks) if rank in played])
        self.is_mirrored = reporter.current().settings.world is not None
        self.timeout = _NO_TIMEOUT if self.is_mirrored else timeout
        # Ranks that disagree on which groups exist give one label to different groups.
        key = str(zlib.crc32(ascii([label, list(ranks)]).encode()))
        roster.group_counts[key] += 1
        self._key = f"{key}.{roster.group_counts[key]}"
        self._store = dist.PrefixStore(self._key, roster.store)
        self.agreement = Agreement()
        self._turns = collections.Counter[str]()

    @property
    def name(self) -> str:
        """The same on each of its ranks, and in no other job."""
        return f"{self.roster.status_files[min(self.roster.status_files)]}.{self._key}"

    def need(self, channel: str, peers: Iterable[int] | None = None) -> Need:
        """For a call that must meet one of each of `peers`, by default of all the other ranks."""
        ranks = self.members.played if peers is None else peers
        files = (
            self.roster.status_files.get(self.global_ranks[it]) for it in ranks if it != self.rank
        )
        return f"{self.name} {channel}", list(filter(None, files))

    def _next_key(self, channel: str) -> str:
        self._turns[channel] += 1
        return f"{channel}/{self._turns[channel]}"

    def meet(self, text: str, peers: dict[str, Sequence[int]], facts: Any = None) -> dict[int, Any]:
        """Holds the host until the `peers` of each channel have come too. Returns their facts."""
        awaited: dict[str, int] = {}
        for channel, ranks in peers.items():
            key = self._next_key(channel)
            self._store.set(f"{key}/{self.rank}", json.dumps(facts))
            awaited |= {f"{key}/{rank}": rank for rank in ranks if rank != self.rank}
        turns = watcher.take_turns(self.need(channel, ranks) for channel, ranks in peers.items())
        if not awaited:
            return {}
        with watcher.meeting(text, turns):
            self._store.wait(list(awaited), self.timeout)
            return {rank: json.loads(self._store.get(key)) for key, rank in awaited.items()}

    @contextlib.contextmanager
    def together(self, text: str, peers: dict[str, Sequence[int]]) -> Iterator[None]:
        """A meeting that no data follows. Rank 0 may serve the store, so it leaves last."""
        self.meet(text, peers)
        yield
        is_last = self.roster.rank == 0
        self.meet(text, {f"{name} done": ranks if is_last else [] for name, ranks in peers.items()})

    def open_transport(self, ranks: Sequence[int]) -> Transport:
        """All of `ranks` call this, once they have met."""
        if len(ranks) == 1:
            return Alone(self.rank)
        key = self._next_key(f"transport {zlib.crc32(ascii(list(ranks)).encode())}")
        store = dist.PrefixStore(key, self._store)
        return Gloo.connect(store, ranks, self.rank, self.timeout, self.is_mirrored)
