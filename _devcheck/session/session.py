"""One run of a job, shared by all its processes through the environment."""

import dataclasses
import json
import os
from typing import Any

from _devcheck.support.folders import PACKAGE

from . import spool
from .settings import Settings

VARIABLE = "DEVCHECK_SESSION"  # empty in a process that stays out on purpose
# The test, and the block that expects an error, in which a child process was started.
TEST_VARIABLE, BLOCK_VARIABLE = "DEVCHECK_TEST", "DEVCHECK_EXPECTING"
CHILD_SITE = str(PACKAGE / "child_site")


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

    @property
    def stand_in_folders(self) -> list[str]:
        """For the import path, ahead of any real copy, whose kernels could not run."""
        return [str(PACKAGE / "stand_ins" / name) for name in dict.fromkeys(self.settings.stand_in)]

    def environment(self) -> dict[str, str]:
        """What a child needs in order to join."""
        variables = {
            VARIABLE: json.dumps(dataclasses.asdict(self)),
            "PYTHONPATH": _led_by([CHILD_SITE, *self.stand_in_folders], os.getenv("PYTHONPATH")),
        }
        if self.spool:
            programs = f"{self.spool}/{spool.PROGRAMS}"
            variables["PATH"] = _led_by([programs], os.getenv("PATH", os.defpath))
        return variables


def _led_by(ours: list[str], search_path: str | None) -> str:
    others = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join([*ours, *(each for each in others if each not in ours)])
