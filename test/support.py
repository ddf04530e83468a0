"""Helpers for tests that start processes."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEVCHECK = str(Path(sys.executable).with_name("devcheck"))


def environment(**changes):
    """os.environ with `changes`; None removes a variable."""
    merged = {**os.environ, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, env=None, timeout=600, **options):
    return subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        env=environment(**(env or {})),
        timeout=timeout,
        **options,
    )


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def succeeded(done):
    """The output of a process that must have exited with 0."""
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
