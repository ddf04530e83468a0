"""The line that says that CUDA is simulated."""

import os
import re


def _count_visible(devices: int) -> int:
    """As csrc/sim/core/devices.cpp counts them; the command must know before torch is loaded."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return devices
    visible: list[int] = []
    for entry in map(str.strip, setting.split(",")):
        digits = re.match(r"[0-9]+", entry)
        index = int(digits[0]) if digits else len(visible)
        if index >= devices or not (digits or entry.startswith(("GPU-", "MIG-"))):
            break
        if index in visible:
            return 0
        visible.append(index)
    return len(visible)


def announcement(devices: int) -> str:
    count = _count_visible(devices)
    hidden = f" (CUDA_VISIBLE_DEVICES hides the other {devices - count})" * (count < devices)
    return f"devcheck: CUDA is simulated on {count} device{'s' * (count != 1)}{hidden}"
