"""How a Python child joins the session that its environment describes."""

from .deferral import loading_is_deferred, submodules_only


def _start() -> None:
    from torch_devcheck._collector import collection_paused

    with collection_paused():
        from torch_devcheck._findings.session import Session
        from torch_devcheck._sim import start
        from torch_devcheck._simulated import is_simulating

        session = Session.inherited()
        if session and not is_simulating():
            start.start(session)


def join_session() -> None:
    """Start the simulator, unless it is running."""
    if loading_is_deferred():  # a `devcheck` command within a session needs no devices
        return
    try:
        with submodules_only():  # as on a GPU, the ops are there once they are imported
            _start()
    except (ImportError, RuntimeError) as error:
        # Not an ordinary exception: a program that caught it would go on unchecked.
        raise SystemExit(f"devcheck: {error}") from error
