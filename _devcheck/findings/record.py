"""A finding is immutable data; text, JSON and SARIF are views of it."""

import dataclasses
from collections.abc import Iterable

# Each kind with its usual severity and a one-line description.
KINDS = {
    "device-mismatch": ("error", "A tensor is not on the device that the call needs."),
    "wrong-generator": ("error", "A generator is of another device type than the tensor."),
    "no-cuda-kernel": ("error", "The op has no CUDA kernel."),
    "unsupported-dtype": ("error", "The op's CUDA kernel lacks this dtype."),
    "invalid-device": ("error", "The device does not exist."),
    "moved-leaf": ("error", "An optimizer was given the moved copy of a trainable tensor."),
    "cuda-after-fork": ("error", "A forked process used CUDA after its parent had."),
    "host-access": ("error", "Host code read or wrote device memory."),
    "duplicate-device": ("error", "Two ranks of an NCCL group use one GPU."),
    "not-simulated": ("error", "The program needs something that the simulator lacks."),
    "stray-device": ("warning", "A rank put data on another rank's GPU."),
    "default-cpu": ("warning", "A device-generic test made a tensor on the default CPU."),
    "state-leak": (
        "warning",
        "A test left the current device, default device or sync mode changed.",
    ),
    "host-sync": ("note", "The host waits for the GPU."),
    "unverified": ("note", "A custom op ran, but whether it would on CUDA is unknown."),
}
SEVERITIES = ("error", "warning", "note")


@dataclasses.dataclass(frozen=True)
class Place:
    file: str
    line: int
    source: str = dataclasses.field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclasses.dataclass(frozen=True)
class Culprit:
    argument: str | None
    device: str
    name: str | None = None
    description: str = ""  # float32[2]
    born: Place | None = None
    root: Place | None = None


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str
    severity: str
    message: str
    op: str | None = None
    count: int = 1
    location: Place | None = None
    hint: str | None = None
    culprit: Culprit | None = None
    ranks: tuple[int, ...] = ()
    tests: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for findings that are one bug."""
        # One misplaced tensor on one line is one bug, however many ops it trips there.
        cause = self.culprit and (self.culprit.root or self.culprit.born)
        per_rank = self.kind in ("stray-device", "duplicate-device", "invalid-device")
        what = cause or (None if per_rank and self.location else self.message)
        return self.kind, self.severity, self.location, what

    def merged_with(self, other: "Finding") -> "Finding":
        return dataclasses.replace(
            self,
            count=self.count + other.count,
            ranks=tuple(sorted({*self.ranks, *other.ranks})),
            tests=tuple(dict.fromkeys(self.tests + other.tests)),
        )


@dataclasses.dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()
    stopped_early: bool = False

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def merge(reports: Iterable[Report]) -> Report:
    """Fold identical findings. Errors keep their order; notes go most frequent first."""
    folded: dict[tuple[object, ...], Finding] = {}
    stopped_early = False
    for report in reports:
        stopped_early |= report.stopped_early
        for finding in report.findings:
            known = folded.get(finding.identity)
            folded[finding.identity] = known.merged_with(finding) if known else finding

    def order(finding: Finding) -> tuple[int, int]:
        return SEVERITIES.index(finding.severity), -finding.count * (finding.severity == "note")

    return Report(tuple(sorted(folded.values(), key=order)), stopped_early)
