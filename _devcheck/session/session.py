"""One run of a job, shared by all its processes through the environment."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from .settings import Settings

VARIABLE = "DEVCHECK_SESSION"  # empty in a process that stays out on purpose
# The test, and the block that expects an error, in which a child process was started.
TEST_VARIABLE, BLOCK_VARIABLE = "DEVCHECK_TEST", "DEVCHECK_EXPECTING"
CHILD_SITE = str(Path(__file__).resolve().parents[1] / "child_site")


@dataclasses.dataclass(frozen=True)
class Session:
    settings: Settings
    root: str  # files below this folder are reported relative to it
    spool: str | None = None  # the folder of spool.py; None where nobody collects a report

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
        others = [] if others == [""] else [each for each in others if each != CHILD_SITE]
        return {
            VARIABLE: json.dumps(dataclasses.asdict(self)),
            "PYTHONPATH": os.pathsep.join([CHILD_SITE, *others]),
        }
