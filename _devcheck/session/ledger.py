"""One process's findings."""

import collections
import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path

from _devcheck.findings import files, json_format
from _devcheck.findings.record import Finding, Report, merge
from _devcheck.findings.text import render_finding

from .session import Session
from .suppression import is_suppressed

_SECONDS_BETWEEN_SAVES = 1.0


class Ledger:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.rank: Callable[[], int | None] = lambda: None
        self.test: str | None = None  # the pytest item that is running
        self.reset()

    def reset(self) -> None:
        """Start empty, as a forked child must."""
        self._lock = threading.RLock()
        self._name = f"{time.time_ns()}-{os.getpid()}"
        self._findings: dict[Hashable, Finding | None] = {}
        self._counts: collections.Counter[Hashable] = collections.Counter()
        self._raised: collections.deque[Finding] = collections.deque(maxlen=64)
        self._saved_at = 0.0

    def add(self, finding: Finding) -> None:
        self.add_lazily(finding.identity, lambda: finding, finding.count)

    def add_lazily(self, key: Hashable, explain: Callable[[], Finding], count: int = 1) -> None:
        """Count a finding, calling `explain` only the first time that `key` is seen."""
        key = (key, self.test)
        is_new = key not in self._findings
        finding = self._tag(explain()) if is_new else None
        with self._lock:
            self._findings.setdefault(key, finding)
            self._counts[key] += count
            is_urgent = finding is not None and finding.kind != "host-sync"
            if is_urgent or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                self.save()

    def _tag(self, finding: Finding) -> Finding | None:
        if is_suppressed(finding, self.session):
            return None
        rank = self.rank()
        return dataclasses.replace(
            finding,
            ranks=finding.ranks or (() if rank is None else (rank,)),
            tests=(self.test,) if self.test else (),
        )

    def report(self, test: str | None = None) -> Report:
        """What has been found, in all or during one test."""
        with self._lock:
            counted = [
                dataclasses.replace(finding, count=self._counts[key])
                for key, finding in self._findings.items()
                if finding and (test is None or test in finding.tests)
            ]
        return merge([Report(tuple(counted))])

    def save(self) -> None:
        with self._lock:
            self._saved_at = time.monotonic()
            if self._findings:
                self._write("findings", self.report())

    def _write(self, suffix: str, report: Report) -> None:
        if self.session.spool:
            # The spool is gone if this process has outlived its job.
            with contextlib.suppress(FileNotFoundError):
                path = Path(self.session.spool, f"{self._name}.{suffix}")
                files.write_atomically(path, json_format.dumps(report))

    def note_raised(self, finding: Finding, for_parent: bool) -> None:
        """Remember a finding whose exception the program may yet catch."""
        with self._lock:
            self._raised.append(finding)
            if for_parent:
                self._write("raised", Report(tuple(self._raised)))

    def claim_raised(self, text: str) -> Finding | None:
        """The raised finding that `text` explains.

        By text, because workers and replicas hand exceptions on as text.
        """
        with self._lock:
            for finding in reversed(self._raised):
                if render_finding(finding) in text:
                    self._raised.remove(finding)
                    self._write("raised", Report(tuple(self._raised)))
                    return finding
        elsewhere = (f for report in self.session.read_spool("raised") for f in report.findings)
        return next((finding for finding in elsewhere if render_finding(finding) in text), None)
