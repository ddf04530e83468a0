"""What an audit found."""

import dataclasses

from _devcheck.findings.terminal import printable


@dataclasses.dataclass(frozen=True)
class AuditCase:
    argument: str  # the one that was moved; a name in brackets is a correctly placed call
    device: str
    verdict: str  # docs/kernels.md lists them
    reason: str = ""
    hint: str = ""  # what to change in the op

    @property
    def passed(self) -> bool:
        return self.verdict == ("accepted" if self.argument.startswith("(") else "rejected")


@dataclasses.dataclass(frozen=True)
class AuditResult:
    op: str
    simulated: bool
    cases: tuple[AuditCase, ...]
    note: str = ""  # what the cases leave out

    @property
    def ok(self) -> bool:
        """Whether every case was checked and passed."""
        return all(case.passed for case in self.cases)

    def __bool__(self) -> bool:
        return self.ok  # so that `assert audit(...)` can fail

    def __str__(self) -> str:
        rows = [("", "argument", "on", "verdict", "reason")]
        rows += [
            ("" if c.passed else "!", c.argument, c.device, c.verdict, c.reason) for c in self.cases
        ]
        widths = [max(len(row[column]) for row in rows) for column in range(4)] + [0]
        machine = "simulated CUDA" if self.simulated else "a real GPU"
        title = f"{self.op} on {machine}: {'ok' if self.ok else 'not ok'}"
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        hints = dict.fromkeys(f"hint: {case.hint}" for case in self.cases if case.hint)
        return "\n".join(map(printable, filter(None, [title, *lines, *hints, self.note])))
