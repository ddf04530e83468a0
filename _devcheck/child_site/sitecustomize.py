"""Starts the simulator in each Python process of a session, when and if it imports torch.

It also gives NVML to those that never do. This folder leads PYTHONPATH during a session.
"""

import os
import sys

_FOLDER = os.path.dirname(__file__)


def _report_missing_package() -> None:
    """As session/spool.py would, which this Python cannot import."""
    import json

    event = {
        "descendant": os.getpid(),
        "message": f"{sys.executable} used torch outside the simulator, because torch-devcheck "
        "is not installed for it",
        "hint": "install it there, or activate the environment that has it",
    }
    try:
        folder = json.loads(os.environ["DEVCHECK_SESSION"])["spool"]
        with open(os.path.join(folder, "events"), "a") as log:
            log.write(json.dumps(["Escaped", event]) + "\n")
    except (OSError, TypeError):  # nobody collects a report
        if sys.stderr:
            print(f"devcheck: {event['message']}", file=sys.stderr)


def _join_session(torch: object) -> None:
    if not os.environ.get("DEVCHECK_SESSION"):
        return
    try:
        from _devcheck.simulator.joining import join_session
    except ImportError:
        _report_missing_package()
    else:
        join_session()


def _join_before_driver(module: object) -> None:
    """A program may ask for Triton's driver before it has imported torch."""
    names = vars(module)
    create = names["_create_driver"]

    def create_once_joined() -> object:
        import importlib.util

        names["_create_driver"] = create
        if importlib.util.find_spec("torch"):
            __import__("torch")  # the simulator then puts its own function in this one's place
        return names["_create_driver"]()

    if "torch" not in sys.modules:
        names["_create_driver"] = create_once_joined


def _offer_nvml(ctypes: object) -> None:
    library_type = vars(ctypes)["CDLL"]
    original = library_type.__init__

    def load(library: object, name: object = None, *args: object, **kwargs: object) -> None:
        if "libnvidia-ml.so" in str(name):
            try:
                from _devcheck.session.machine import nvml_library
            except ImportError:
                pass
            else:
                return nvml_library.load(original, library, name, *args, **kwargs)
        original(library, name, *args, **kwargs)

    library_type.__init__ = load


def _watch_for_torch() -> None:
    path = os.path.join(_FOLDER, "..", "support", "import_hook.py")
    names: dict = {"__name__": "_devcheck_import_hook"}
    with open(path, "rb") as file:
        exec(compile(file.read(), os.path.normpath(path), "exec"), names)
    names["when_imported"]("torch", _join_session)
    names["when_imported"]("triton.runtime.driver", _join_before_driver)
    names["when_imported"]("ctypes", _offer_nvml)
    sys._devcheck_watches_for_torch = True  # type: ignore[attr-defined]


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
