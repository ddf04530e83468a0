"""Starts the referee in a process of `python -m referee`, once it has imported torch."""

import os

from _devcheck.support.import_hook import when_imported


def _start(torch: object) -> None:
    import referee

    gpu, devices, gibibytes = os.environ["DEVCHECK_REFEREE"].split(",")
    referee.start(gpu, int(devices))
    referee.cap_memory(float(gibibytes))


when_imported("torch", _start)
