"""How a Python child joins the session that its environment describes."""

import gc

from .deferral import loading_is_deferred


def join_session() -> None:
    """Start the simulator, unless it is running."""
    if loading_is_deferred():  # a `devcheck` command within a session needs no devices
        return
    # Our allocations would set off a full collection, which takes longer than all of start-up.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        from torch_devcheck._findings.session import Session
        from torch_devcheck._sim import start
        from torch_devcheck._simulated import is_simulating

        session = Session.inherited()
        if session and not is_simulating():
            start.start(session)
    except (ImportError, RuntimeError) as error:
        # Not an ordinary exception: a program that caught it would go on unchecked.
        raise SystemExit(f"devcheck: {error}") from error
    finally:
        if was_collecting:
            gc.enable()
