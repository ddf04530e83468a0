"""One process's findings, and what became of each."""

import collections
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator

from _devcheck.findings.json_format import finding_from_json, finding_to_json
from _devcheck.findings.record import Finding, fold
from _devcheck.findings.terminal import printable
from _devcheck.findings.text import render_finding
from _devcheck.support.console import say

from . import events, spool
from .events import Event, EventT
from .outcomes import Counts, History, Outcome, those_that_count
from .session import BLOCK_VARIABLE, TEST_VARIABLE, Session
from .suppression import is_suppressed

_SECONDS_BETWEEN_SAVES = 1.0


@dataclasses.dataclass
class _Entry:
    number: int
    history: History
    is_suppressed: bool


class Ledger:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.rank: Callable[[], int | None] = lambda: None
        self.reset()

    def reset(self) -> None:
        """Start empty, as a forked child must."""
        self.process = f"{os.getpid()}-{time.time_ns()}"
        self.block = os.environ.get(BLOCK_VARIABLE)
        self.test = self._inherited_test = os.environ.get(TEST_VARIABLE)
        self._lock = threading.RLock()
        self._entries: dict[str | None, dict[Hashable, _Entry]] = collections.defaultdict(dict)
        self._count = 0
        self._by_text: dict[str, list[Finding]] = collections.defaultdict(list)
        # The log's events by type, so that it is read only once.
        self._heard: dict[type, list] = collections.defaultdict(list)
        self._heard_until = 0
        self._unsaved: collections.Counter[tuple[int, Outcome]] = collections.Counter()
        self._saved_at = 0.0
        self._notices: set[str] = set()

    @property
    def has_report(self) -> bool:
        """Whether somebody collects what is recorded here. Under simulate(), nobody does."""
        return self.session.spool is not None

    def record(self, event: Event) -> None:
        with self._lock:
            self._save(event)

    def notify(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.add(notice)
            if not self._save(events.Notice(notice)):
                say(printable(f"devcheck: {notice}"))

    def add(self, finding: Finding, outcome: Outcome = "found", text: str | None = None) -> None:
        """`text` is a line of its exception, by which another process can know it."""
        self.add_lazily(finding.identity, lambda: finding, outcome, finding.count, text)

    def add_lazily(
        self,
        key: Hashable,
        explain: Callable[[], Finding],
        outcome: Outcome = "found",
        count: int = 1,
        text: str | None = None,
    ) -> None:
        """Count a finding, calling `explain` only the first time that `key` is seen."""
        test = self.test
        explained = None if key in self._entries[test] else explain()
        with self._lock:
            if explained is not None and key not in self._entries[test]:
                self._entries[test][key] = self._open(explained, test, text)
            entry = self._entries[test][key]
            if entry.is_suppressed:
                return
            is_news = not entry.history.counts[outcome]
            entry.history.counts[outcome] += count
            self._unsaved[entry.number, outcome] += count
            if is_news or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                is_lost = not self._save() and self.has_report
                if is_lost and is_news:
                    alone = History(entry.history.finding, counts=Counts([outcome]))
                    for lost in those_that_count([alone]) if outcome != "stored" else ():
                        say(f"devcheck: this could not be recorded:\n{render_finding(lost)}")

    def _open(self, finding: Finding, test: str | None, text: str | None) -> _Entry:
        self._count += 1
        number, rank = self._count, self.rank()
        if text:
            self._by_text[text].append(finding)
        tagged = dataclasses.replace(
            finding,
            ranks=finding.ranks or (() if rank is None else (rank,)),
            tests=(test,) if test else (),
        )
        is_own_test = test != self._inherited_test
        self.record(events.Found(number, finding_to_json(tagged), text, self.block, is_own_test))
        return _Entry(number, History(tagged), is_suppressed(finding, self.session, self.notify))

    def _save(self, *news: Event) -> bool:
        unsaved, self._unsaved = self._unsaved, collections.Counter()
        self._saved_at = time.monotonic()
        if unsaved:  # first, since an excuse covers only what precedes it
            news = (events.Counted([[*key, count] for key, count in unsaved.items()]), *news)
        for event in news:
            event.process = self.process
        folder = self.session.spool
        return folder is not None and (not news or spool.append(folder, *news))

    def save(self) -> None:
        with self._lock:
            self._save()

    def findings(self) -> tuple[Finding, ...]:
        """What the running test, or the program outside any, carried on after or died of."""
        with self._lock:
            histories = [entry.history for entry in self._entries[self.test].values()]
            return fold(it for each in histories for it in those_that_count([each], is_over=False))

    def events_so_far(self, kind: type[EventT]) -> list[EventT]:
        """From all of the session's processes."""
        with self._lock:
            if self.session.spool:
                news, self._heard_until = spool.peek(self.session.spool, self._heard_until)
                for event in news:
                    if not isinstance(event, events.Counted):  # the bulk, and the owner's alone
                        self._heard[type(event)].append(event)
            return list(self._heard[kind])

    def raised_with(self, message: str) -> Iterator[Finding]:
        """The findings whose text is in `message`, latest first: ours, then other processes'."""
        for text, findings in reversed(list(self._by_text.items())):
            if text in message:
                yield from reversed(findings)
        for each in reversed(self.events_so_far(events.Found)):
            if each.text and each.text in message:
                yield finding_from_json(each.finding)
