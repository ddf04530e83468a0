"""One run of a job, shared by all its processes through the environment.

Each process keeps its findings in a file of its own in the spool folder, so one that crashes loses
nothing that it had found, and nobody else's.
"""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from _devcheck.findings import json_format
from _devcheck.findings.record import Report, merge

from .settings import Settings

VARIABLE = "DEVCHECK_SESSION"
_CHILD_SITE = str(Path(__file__).resolve().with_name("child_site"))


@dataclasses.dataclass(frozen=True)
class Session:
    settings: Settings
    root: str  # files below this folder are reported relative to it
    spool: str | None = None  # None where nobody collects a report

    @classmethod
    def inherited(cls) -> "Session | None":
        if not os.environ.get(VARIABLE):
            return None
        data = json.loads(os.environ[VARIABLE])
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in data.pop("settings").items()
        }
        return cls(Settings(**values), **data)

    def environment(self) -> dict[str, str]:
        """What a Python child needs in order to join."""
        others = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        others = [] if others == [""] else [each for each in others if each != _CHILD_SITE]
        return {
            VARIABLE: json.dumps(dataclasses.asdict(self)),
            "PYTHONPATH": os.pathsep.join([_CHILD_SITE, *others]),
        }

    def read_spool(self, suffix: str = "findings") -> list[Report]:
        paths = sorted(Path(self.spool).glob(f"*.{suffix}")) if self.spool else []
        return [json_format.read(path) for path in paths]

    def collect(self) -> Report:
        """Everything that the session's processes have found, lowest rank first."""
        reports = self.read_spool()
        return merge(sorted(reports, key=lambda r: r.findings[0].ranks if r.findings else ()))
