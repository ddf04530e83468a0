"""This rank's unfinished calls, and the thread that ends the job when they can never finish."""

import collections
import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import torch.distributed as dist

from _devcheck.findings.json_format import finding_from_json, finding_to_json
from _devcheck.findings.record import Finding
from _devcheck.session.coverage import unchecked

from .. import native, process_life
from ..errors import reporter
from . import deadlocks, threads
from .status_file import State, StatusFile

_SECONDS_BETWEEN_LOOKS = 0.25
_SHARE_OF_TIME = 0.03
_SECONDS_OF_STANDSTILL = 15
_HINTS = (
    "every rank of a group must make the same calls in the same order; look for a branch on the "
    "rank, or for loops of different lengths",
    "NCCL holds the host in a pair's first call, runs their calls in order, and buffers only a "
    "small send; let one rank receive first, or use batch_isend_irecv on both",
)

# A channel, whose calls meet in order, and the status files of the ranks that this call must meet.
Need = tuple[str, Sequence[str]]
Turns = list[tuple[str, int, Sequence[str]]]  # each need, with the call's position in its channel


class Watcher:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.rank = 0
        self.is_cut_short = self.is_training = False
        self.gives_up = False  # on calls that a rank which was cut short will never join
        self._store: dist.Store | None = None
        self._own: StatusFile | None = None
        self._known: dict[str, StatusFile] = {}
        self.is_started = False
        self._lock, self._looking = threading.RLock(), threading.RLock()
        self._calls: dict[int, dict[str, Any]] = {}
        self._issued: collections.Counter[str] = collections.Counter()
        self._closed: list[str] = []
        self._callers: set[int] = set()
        self._meetings: dict[int, tuple[int, bool, Any]] = {}  # by thread
        self._meeting_numbers = itertools.count(-1, -1)
        self._status = "running"
        self._ending: State | None = None
        self._judged: dict[str, State] = {}
        self._still_since: float | None = None  # None once that standstill has been judged
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def status_file(self) -> StatusFile:
        self._own = self._own or StatusFile.create(reporter.current().ledger.session.spool)
        return self._own

    @property
    def _peers(self) -> dict[str, StatusFile]:
        return self._known if self.is_started else {}

    def add_peer(self, name: str, path: str) -> None:
        is_new = name != self.status_file.name and name not in self._known
        if is_new and (peer := StatusFile.open(name, path)):
            self._known = {**self._known, name: peer}

    def start(self) -> None:
        """A job that has only gloo's own groups is not watched."""
        self.is_started = True
        if self._thread is None and self._known:
            self._thread = threading.Thread(target=self._watch, name="devcheck-ranks", daemon=True)
            self._thread.start()

    def take_turns(self, needs: Iterable[Need]) -> Turns:
        with self._lock:
            turns = []
            for channel, peers in needs:
                turns.append((channel, self._issued[channel], peers))
                self._issued[channel] += 1
            self._callers.add(threading.get_ident())
        return turns

    def begin(self, number: int, text: str, needs: Iterable[Need], after: Iterable[int]) -> None:
        site = native.current_site()
        with self._lock:  # or a turn that is queued behind others would seem to have been taken
            self._list(number, text, site, self.take_turns(needs), after)

    def _list(self, number: int, text: str, site: Any, turns: Turns, after: Iterable[int]) -> None:
        facts = {"text": text, "site": site, "turns": turns, "after": list(after)}
        with self._lock:
            self._calls[number] = {"number": number, "is_after_stop": self.is_cut_short, **facts}

    def end(self, number: int) -> None:
        with self._lock:
            del self._calls[number]

    @contextlib.contextmanager
    def meeting(self, text: str, turns: Turns) -> Iterator[None]:
        """For a wait in the store or in gloo, which holds this thread until the peers come too."""
        self._list(number := next(self._meeting_numbers), text, native.current_site(), turns, ())
        self._meetings[threading.get_ident()] = number, True, native.current_site()
        try:
            yield
        except RuntimeError:
            self.look()
            raise
        finally:
            del self._meetings[threading.get_ident()]
            self.end(number)

    def close(self, group: str) -> None:
        """It makes no more calls on that group."""
        self._closed.append(group)
        self._publish()

    def leave(self, has_failed: bool) -> None:
        self._status = "failed" if has_failed else "exited"
        self._publish()

    def cut_short(self) -> None:
        self.is_cut_short = True
        if dist.is_initialized():  # rank 0 may be its server, and the others go on
            self._store = dist.distributed_c10d._get_default_store()
        self._publish()

    def wait_for_running_peers(self) -> None:
        while any(it.read().get("status", "running") == "running" for it in self._peers.values()):
            time.sleep(_SECONDS_BETWEEN_LOOKS / 10)

    def stop(self) -> None:
        self._stopping.set()
        if self._thread not in (None, threading.current_thread()):
            self._thread.join()  # type: ignore[union-attr]

    def is_anyone_using(self, groups: Iterable[str] | None) -> bool:
        """Whether a rank on this machine may still receive in one of these groups, or in any."""
        states = [peer.read() for peer in self._peers.values()]
        return any(
            state.get("calls")
            or (
                state.get("status") == "running"
                and (groups is None or {*groups} - {*state["closed"]})
            )
            for state in states
            if state.get("status") != "failed"
        )

    def _publish(self) -> State:
        # The holds first: one whose call is then still unfinished has lasted until then.
        holds = {thread: tuple(rest) for thread, *rest in native.held_threads()}
        held, held_at_work = threads.holds_if_all_are_held(
            {**holds, **self._meetings}, self._callers
        )
        with self._lock:
            state = {
                "rank": self.rank,
                "status": self._status,
                "held": held,
                "held_at_work": held_at_work,
                "calls": list(self._calls.values()),
                "issued": dict(self._issued),
                "closed": list(self._closed),
                "ending": self._ending,
                "is_cut_short": self.is_cut_short,
            }
            if self._own is not None:
                self._own.write(state)
        return state

    def _watch(self) -> None:
        spent = 0.0
        # A look costs as much as there are unfinished calls, so a long queue gets fewer.
        while not self._stopping.wait(max(_SECONDS_BETWEEN_LOOKS, spent / _SHARE_OF_TIME)):
            started = time.thread_time()
            self.look()
            spent = time.thread_time() - started

    def look(self) -> None:
        """Ends the process if the job cannot go on."""
        with self._looking:
            states = {name: peer.read() for name, peer in self._peers.items()}
            own = states[self.status_file.name] = self._publish()
            now = time.monotonic()
            if states != self._judged:
                self._judged, self._still_since, is_standstill = states, now, False
            elif self._still_since and now - self._still_since > _SECONDS_OF_STANDSTILL:
                self._still_since, is_standstill = None, True
            else:
                return
            for ending in filter(None, (state.get("ending") for state in states.values())):
                self.end_job(finding_from_json(ending["finding"]))
            name = self.status_file.name
            if own["calls"] and (deadlock := deadlocks.find(states, name, is_standstill)):
                self.give_up() if deadlock.is_caused_by_steps else self.end_job(_explain(deadlock))

    def give_up(self) -> NoReturn:
        """--steps has stopped a rank that one of our calls needs."""
        with self._looking:
            unmet = [call for call in list(self._calls.values()) if not call["is_after_stop"]]
            if unmet and self.is_training:  # or else it only serves the others
                active = reporter.current()
                active.ledger.add(
                    unchecked(
                        f"another rank finished its steps without meeting this {unmet[0]['text']}",
                        "if the ranks train in step, they make different calls, and the job will "
                        "deadlock; a short run without --steps tells",
                        active.explainer.place(unmet[0]["site"]),
                    )
                )
                active.doubt_fit("a rank could not finish its steps; run without --steps")
            self.gives_up = True
            self.cut_short()
            process_life.die(0)

    def end_job(self, finding: Finding) -> NoReturn:
        """On a GPU it would hang. One rank of each run reports, and the others follow it."""
        with self._looking:
            run = reporter.current().ledger.session.spool
            with min(
                [self.status_file, *self._peers.values()], key=lambda each: each.name
            ).locked():
                endings = filter(None, (peer.read().get("ending") for peer in self._peers.values()))
                if not any(ending["run"] == run for ending in endings):
                    process_life.record_fatal(finding)
                self._ending = {"run": run, "finding": finding_to_json(finding)}
                self._publish()
            process_life.die()


def _explain(deadlock: deadlocks.Deadlock) -> Finding:
    explainer = reporter.current().explainer
    sites = [(f"rank {link.rank}: {link.words}", link.site) for link in deadlock.links]
    waits = [link for link in deadlock.links if " waits for " in link.words]
    remark = (
        f"; nothing has moved for {_SECONDS_OF_STANDSTILL} s, so threads that have never made a "
        "CUDA or distributed call were discounted"
    )
    finding = Finding.of(
        "deadlock",
        deadlock.message + remark * deadlock.discounts_threads,
        location=next(filter(None, (explainer.place(link.site) for link in waits)), None),
        hint=_HINTS[all(link.words.startswith(("send", "recv")) for link in waits)],
        ranks=deadlock.ranks,
        related=explainer.related(sites),
    )
    if deadlock.is_certain:
        return finding
    return dataclasses.replace(
        finding,
        kind="not-simulated",
        message="running ahead of a side stream's unfinished collective is not simulated",
        hint=f"{deadlock.message}; a GPU's host would go on, and deadlock unless a call on another "
        "stream came to the rescue",
    )


watcher = Watcher()
process_life.after_fork.append(watcher.reset)
