"""Starts the simulator in each Python process of a session, when and if it imports torch.

This folder leads PYTHONPATH during a session. Nothing is installed in the user's environment.
"""

import os
import sys

_FOLDER = os.path.dirname(__file__)


def _join_session(torch: object) -> None:
    if not os.environ.get("DEVCHECK_SESSION"):
        return
    try:
        from _devcheck.simulator.joining import join_session
    except ImportError:
        print(
            f"devcheck: not installed for {sys.executable}; CUDA is not simulated there",
            file=sys.stderr,
        )
    else:
        join_session()


def _watch_for_torch() -> None:
    path = os.path.join(_FOLDER, "..", "..", "support", "import_hook.py")
    names: dict = {"__name__": "_devcheck_import_hook"}
    with open(path, "rb") as file:
        exec(compile(file.read(), os.path.normpath(path), "exec"), names)
    names["when_imported"]("torch", _join_session)


def _run_the_users_own() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_watch_for_torch()
_run_the_users_own()
