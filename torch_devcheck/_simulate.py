"""``simulate()``. The simulator itself is imported and built only when started."""

import dataclasses
import os
from collections.abc import Sequence

from _devcheck.support.garbage import collection_paused
from _devcheck.support.simulation_state import is_simulating


@collection_paused()
def simulate(
    devices: int | None = None,
    memory: int | str | None = None,
    *,
    user_code: Sequence[str] = (),
    gpu: str | None = None,
    compile_eagerly: bool | None = None,
    stand_in: Sequence[str] = (),
    races: bool | None = None,
    value_checks: bool | None = None,
    gpu_numerics: bool | None = None,
) -> None:
    """Simulate CUDA in this process and its Python children, from now on.

    `devices` is 2 by default; `gpu` names their model, "A100" by default; `memory` limits each, as
    in "8G"; `user_code` names installed packages or folders to treat as yours;
    `compile_eagerly` turns torch.compile's tracing off; `stand_in` makes GPU-only libraries
    importable, as in ["flash-attn"]; `races=False` turns the race checks off, and
    `value_checks=False` the warnings of silent bugs; `gpu_numerics` lets values vary as a GPU's
    may. Calling it again with the same settings does nothing.

    Raises ValueError for a bad setting, and RuntimeError if real CUDA is already initialised, the
    simulator runs with other settings, or this torch cannot be driven.
    """
    from _devcheck.session import settings
    from _devcheck.session.session import Session
    from _devcheck.simulator import start

    given = {
        "devices": devices,
        "memory": memory,
        "user_code": user_code or None,
        "gpu": gpu,
        "compile_eagerly": compile_eagerly,
        "stand_in": stand_in or None,
        "races": races,
        "value_checks": value_checks,
        "gpu_numerics": gpu_numerics,
    }
    chosen = settings.load(given, prefix="")
    if not is_simulating():
        # Without a report at the end, these would hide errors, or what went unchecked.
        chosen = dataclasses.replace(
            chosen,
            keep_going=False,
            syncs=False,
            shapes_only=False,
            time_report=False,
            trace=None,
            promote=False,
        )
        start.start(Session(chosen, os.getcwd()))
        start.announce()
        return
    running = start.running_settings()
    for name, value in given.items():
        if value is not None and getattr(chosen, name) != getattr(running, name):
            raise RuntimeError(
                f"CUDA is already simulated with {name}={getattr(running, name)}, which cannot "
                "change in a running process. Restart Python."
            )
