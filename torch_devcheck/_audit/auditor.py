"""The rows of an audit, and whether each is tried on a real GPU or in the simulator."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from . import children
from .result import AuditCase
from .trial import Outcome, Trial
from .verdicts import LAUNCH_FAULTS, is_device_error, judge_empty, judge_moved, judge_placed


@dataclasses.dataclass
class Auditor:
    sample: Trial
    movable: dict[int, str]  # the name of each tensor, by its position among the leaves
    has_fake: bool
    run: Callable[[Trial], Outcome]
    gpus: int
    is_real: bool = False
    skipped_launches: bool = False

    def attempt(self, home: str, moved: dict[int, str] | None = None, **how: Any) -> Outcome:
        devices = {**self.sample.devices, **dict.fromkeys(self.movable, home), **(moved or {})}
        outcome = self.run(dataclasses.replace(self.sample, devices=devices, home=home, **how))
        self.skipped_launches |= outcome.launches > 0
        return outcome

    @property
    def home(self) -> str:
        """Not the current device, so that an output or a launch that names none shows."""
        return "cuda:1" if self.gpus > 1 else "cuda:0"

    @functools.cached_property
    def control(self) -> Outcome:
        return self.attempt(self.home)

    def _moved(
        self, home: str, wrong: list[str], control: Outcome, **how: bool
    ) -> Iterator[AuditCase]:
        # A lone tensor cannot disagree with anything.
        for position, name in self.movable.items() if len(self.movable) > 1 else ():
            for device in wrong:
                yield judge_moved(
                    name, device, self.attempt(home, {position: device}), control, **how
                )

    def _with_no_rows(self) -> list[Outcome]:
        """Tensors with as many rows as each other are emptied together."""
        by_rows: dict[int, list[int]] = {}
        for position in self.movable:
            if (tensor := self.sample.leaves[position]).dim() > 0:
                by_rows.setdefault(len(tensor), []).append(position)
        return [self.attempt(self.home, emptied=tuple(each)) for each in by_rows.values()]

    def cases(self) -> Iterator[AuditCase]:
        home, control = self.home, self.control
        wrong = ["cpu", "cuda:0"][: min(self.gpus, 2)]
        if control.kind == "crashed" or is_device_error(control, naming="cpu"):
            on_cpu = self.attempt("cpu")
            if on_cpu.kind == "returned":  # an op for the CPU alone, so the GPU is the wrong place
                if control.kind == "crashed":
                    yield judge_placed("(all)", home, control)
                home, wrong, control = "cpu", ["cuda:0"], on_cpu
        yield judge_placed("(all)", home, control)
        if self.has_fake:
            yield judge_placed("(fake)", home, self.attempt(home, is_fake=True))
        if control.kind == "returned" and home != "cpu" and (control.launches or self.is_real):
            yield judge_empty(home, self._with_no_rows())
        if control.kind == "returned" and any(
            self.sample.leaves[i].requires_grad for i in self.movable
        ):
            yield judge_placed("(backward)", home, self.attempt(home, runs_backward=True))
        yield from self._moved(home, wrong, control)
        if home != "cpu" and self.is_real:
            yield from self._simulated_too()
        elif home != "cpu" and self.gpus < 2:
            yield AuditCase("(all)", "cuda:1", "not-checked", "there is no second GPU")

    def _simulated_too(self) -> Iterator[AuditCase]:
        """A real GPU does not show where a kernel was launched, and there may be no second one."""
        run = functools.partial(children.in_fresh_process, simulated=True)
        other = dataclasses.replace(self, run=run, gpus=2, is_real=False)
        found = [judge_placed("(all)", other.home, other.control)]
        if self.gpus < 2:
            found += other._moved(other.home, ["cuda:0"], other.control, trusts_rules=True)
        for case in found:
            if self.gpus < 2 or case.verdict in LAUNCH_FAULTS:
                yield dataclasses.replace(case, reason=f"(simulated) {case.reason}".strip())
