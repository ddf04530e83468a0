"""One GPU's state, from which both NVML and `nvidia-smi` answer."""

import dataclasses
import os
import re
import uuid

from _devcheck.support import cuda_abi
from _devcheck.support.gpus import Gpu

from ..session import Session
from . import usage

DRIVER, CUDA = "580.65.06", (13, 0)  # the first driver for that CUDA
# PyTorch needs numbers for these sensors, so they read as an idle GPU's.
IDLE_CELSIUS, IDLE_WATTS = 30, 25
_ARCHITECTURES = {75: "Turing", 80: "Ampere", 86: "Ampere", 89: "Ada Lovelace", 90: "Hopper"}


@dataclasses.dataclass(frozen=True)
class Card:
    index: int  # whatever CUDA_VISIBLE_DEVICES says
    gpu: Gpu
    folder: str | None

    @property
    def name(self) -> str:
        return cuda_abi.device_name(self.gpu)

    @property
    def uuid(self) -> str:
        return f"GPU-{uuid.UUID(int=self.index + 1)}"

    @property
    def bus_id(self) -> str:
        return f"00000000:{self.index:02X}:00.0"

    @property
    def architecture(self) -> str:
        return _ARCHITECTURES.get(self.gpu.sm, "Blackwell")

    @property
    def nvlinks(self) -> int:
        return self.gpu.nvlink // (50 if self.gpu.sm >= 100 else 25)

    def has_bus_id(self, text: str) -> bool:
        match = re.fullmatch(r"(?:0+:)?([0-9a-f]+):0+(?:\.0)?", text.lower())
        return match is not None and int(match[1], 16) == self.index

    def holders(self) -> list[usage.Holder]:
        return [each for each in usage.holders(self.folder) if each.gpu == self.index]

    def memory(self) -> tuple[int, int, int]:
        """Total, used and free. Each process is checked alone, so together they may exceed it."""
        total = self.gpu.total_memory
        used = min(total, sum(each.bytes for each in self.holders()))
        return total, used, total - used


def cards_of(session: Session) -> list[Card]:
    settings = session.settings
    return [Card(index, settings.profile, session.spool) for index in range(settings.devices)]


def cores() -> int:
    """All are near every GPU."""
    return os.cpu_count() or 1
