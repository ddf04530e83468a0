"""This process's one Reporter: it makes findings and their exceptions for the running line."""

import contextlib
import dataclasses
import functools
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from _devcheck.blame.explainer import Explainer
from _devcheck.blame.origin import Site
from _devcheck.findings.kinds import KINDS
from _devcheck.findings.memory import FITS
from _devcheck.findings.record import Finding, Related
from _devcheck.findings.text import render_finding
from _devcheck.session import events, installed
from _devcheck.session.ledger import Ledger
from _devcheck.session.session import Session
from _devcheck.session.suppression import is_suppressed
from _devcheck.support import nodes
from _devcheck.support.console import encodable
from _devcheck.support.simulation_state import NotSimulatedError

from .. import native, origins
from . import cuda_messages

ErrorT = TypeVar("ErrorT", bound=BaseException)
# The attribute in which an AttachedFinding travels on its exception, through pickling too.
ATTRIBUTE = "_devcheck_finding"


@dataclasses.dataclass
class AttachedFinding:
    finding: Finding | None  # None on an expected error that nobody needed explained
    explanation: str = ""  # as appended to the message
    is_relayed: bool = False  # whether it came as the text of another exception
    # The tests, or the program, that it is known to have ended.
    ended_in: tuple[str | None, ...] = ()


def attached_to(error: BaseException) -> AttachedFinding | None:
    return vars(error).get(ATTRIBUTE)


class Reporter:
    def __init__(self, session: Session) -> None:
        self.settings = session.settings
        self.ledger = Ledger(session)
        self.explainer = Explainer(
            session.root,
            functools.partial(installed.in_repository, session.root),
            origins.origin_of,
            native.is_user_file,
            native.storage_identity,
            native.storage_address,
            origins.last_move,
        )
        # Each moves what it has gathered into the ledger.
        self.collectors: list[Callable[[], None]] = [
            native.deliver_races,
            self.collect_waits,
            self._collect_usage,
        ]
        # Under --shapes-only, these put `not-simulated` in place of what a made-up value caused.
        self.doubt_error: Callable[[BaseException], Finding | None] = lambda error: None
        self.doubt_finding: Callable[[Finding], Finding] = lambda finding: finding
        # Under --promote, these excuse a finding, or a misplaced tensor or generator, that comes
        # only of the program's assuming the CPU.
        self.screen: Callable[..., Finding] = lambda finding, frames=None: finding
        self.tolerates: Callable[[object], bool] = lambda misplaced: False
        self.test_watchers: list[Callable[[str | None], None]] = []
        self.has_started_cuda = False
        self._fit_doubts: set[str] = set()
        self._expectations = 0

    def here(self, kind: str, message: str, op: str = "", hint: str | None = None) -> Finding:
        """A finding at the innermost line of user code."""
        # The stack serves the exit handlers that run after ours has turned tracking off.
        site = native.current_site() or origins.user_site(traceback.walk_stack(sys._getframe()))
        location = self.explainer.place(site)
        finding = Finding.of(
            kind, message, op=op.partition(".")[0] or None, location=location, hint=hint
        )
        call = origins.lines_of_running_graph() and self.explainer.place(origins.calling_site())
        if call and call != location:
            return dataclasses.replace(finding, related=(Related(origins.COMPILED_CALL, call),))
        return finding

    @property
    def is_expecting_errors(self) -> bool:
        return bool(self._expectations or self.ledger.block)

    def carries_on_after(self, kind: str) -> bool:
        is_expected = self.is_expecting_errors
        return self.settings.keep_going and KINDS[kind].is_repairable and not is_expected

    @contextlib.contextmanager
    def expecting_errors(self) -> Iterator[None]:
        """Suspend --keep-going, for code that counts on an error being raised."""
        self._expectations += 1
        try:
            yield
        finally:
            self._expectations -= 1

    def error(
        self, exception: Callable[[str], ErrorT], pytorchs_words: str, finding: Finding
    ) -> ErrorT:
        """The exception to raise: PyTorch's own words, then the explanation."""
        finding = self.screen(self.doubt_finding(finding))
        # A program that prints PyTorch's message must be able to print ours.
        explanation = encodable(render_finding(finding), sys.stdout)
        self.ledger.add(finding, "raised", explanation.partition("\n")[0])
        error = exception(f"{pytorchs_words}\n\n{explanation}")
        vars(error)[ATTRIBUTE] = AttachedFinding(finding, explanation)
        return error

    def survive(self, key: Hashable, explain: Callable[[], Finding]) -> None:
        """Count a bug for which CUDA raises nothing. Where no report will come, warn at once."""
        new: list[Finding] = []

        def explain_once() -> Finding:
            new.append(explain())
            return new[0]

        ledger = self.ledger
        ledger.add_lazily(key, explain_once)
        if new and not (ledger.has_report or is_suppressed(new[0], ledger.session, ledger.notify)):
            file, line = native.current_site() or ("<unknown>", 0)
            warnings.warn_explicit(f"devcheck: {render_finding(new[0])}", UserWarning, file, line)

    def attach(self, error: BaseException, finding: Finding) -> None:
        """Make `finding` that of an exception which another library has raised."""
        first_line = next((line for line in str(error).splitlines() if line.strip()), None)
        self.ledger.add(finding, "raised", first_line)
        vars(error)[ATTRIBUTE] = AttachedFinding(finding)

    def within(self, finding: Finding, site: Site | None, role: str) -> Finding:
        """Move it to `site`. Its former place, a call that led there, is kept under `role`."""
        place = self.explainer.place(site)
        if place is None or place == finding.location:
            return finding
        call = (Related(role, finding.location),) if finding.location else ()
        return dataclasses.replace(finding, location=place, related=(*call, *finding.related))

    def not_simulated_finding(self, feature: str, op: str = "") -> Finding:
        hint = (
            "this is a limit of the simulator, not a bug in your program; check this path on a GPU"
        )
        return self.here("not-simulated", f"{feature} is not simulated", op, hint)

    def not_simulated(self, feature: str, op: str = "") -> NotSimulatedError:
        return self.not_simulated_error(self.not_simulated_finding(feature, op))

    def not_simulated_error(self, finding: Finding) -> NotSimulatedError:
        words = f"{finding.message}: this is a limit of torch_devcheck, not a bug in your program."
        return self.error(NotSimulatedError, words, finding)

    def doubt_fit(self, reason: str, verdict: str = FITS) -> None:
        """Keep the memory report from giving that verdict. `reason` ends with a run that tells."""
        if self.settings.reports_memory and reason not in self._fit_doubts:
            self._fit_doubts.add(reason)
            self.ledger.record(events.FitDoubted(reason, verdict))

    def note_cuda_started(self) -> None:
        self.has_started_cuda = True
        self.ledger.record(events.CudaStarted())

    def note_devices_hidden(self, setting: str) -> None:
        place = self.explainer.place(native.current_site())
        self.ledger.record(
            events.DevicesHidden(setting, dataclasses.astuple(place) if place else None)
        )

    def begin_test(self, test: str | None) -> None:
        native.deliver_races()
        self.collect_waits()
        native.assume_all_is_over()  # so that no test fails for what another left running
        native.restart_value_checks()
        self.ledger.test = test
        for watcher in self.test_watchers:
            watcher(test)

    def collect_waits(self) -> None:
        for site, op, count in native.take_wait_counts():
            self.ledger.add(
                Finding.of(
                    "host-sync",
                    cuda_messages.describe_wait(op),
                    op=op.partition(".")[0] if "::" in op else None,
                    count=count,
                    location=self.explainer.place(site),
                )
            )

    def _collect_usage(self) -> None:
        counts = dict(zip(native.visible_devices(), native.take_op_counts(), strict=False))
        if self.has_started_cuda or any(counts.values()):
            used = [device for device, count in counts.items() if count]
            self.ledger.record(events.Used(sum(counts.values()), used, nodes.own_node()))

    def flush(self) -> None:
        for collect in self.collectors:
            collect()
        self.ledger.save()


_current: Reporter


def begin(session: Session) -> Reporter:
    global _current
    _current = Reporter(session)
    return _current


def current() -> Reporter:
    return _current
