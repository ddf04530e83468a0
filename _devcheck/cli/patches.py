"""`devcheck doctor --patches`: what the simulator changes in other people's Python."""

import importlib
import importlib.util
import os
import warnings

from _devcheck.session.session import Session
from _devcheck.session.settings import Settings
from _devcheck.session.spool import Spool

_EVERYTHING = Settings(
    keep_going=True,
    compile_eagerly=True,
    shapes_only=True,
    steps=2,
    promote=True,
    memory_report=True,
)


def list_patches() -> int:
    """Tries each patch whose package is installed. The status is 1 if a target has moved."""
    from _devcheck.simulator import patching, start

    log = Spool.create()
    try:
        start.start(Session(_EVERYTHING, os.getcwd(), log.folder))
        for patch in patching.registry:
            if not patch.problem and importlib.util.find_spec(patch.module.partition(".")[0]):
                with warnings.catch_warnings(action="ignore"):
                    importlib.import_module(patch.module)
    finally:
        log.remove()
    for patch in sorted(patching.registry, key=lambda each: (each.target, each.order)):
        state = "applied" if patch.is_applied else "MISSING" if patch.problem else "not installed"
        problem = f" ({patch.problem})" * bool(patch.problem)
        print(f"{state:<14}{patch.target}: {patch.reason}{problem}")
    return int(any(patch.problem for patch in patching.registry))
