"""How a Python child joins the session that its environment describes."""

from _devcheck.session.session import Session
from _devcheck.support.garbage import collection_paused
from _devcheck.support.simulation_state import is_simulating


@collection_paused()
def join_session() -> None:
    """Start the simulator, unless it is running."""
    session = Session.inherited()
    if session is None or is_simulating():
        return
    try:
        from .start import start

        start(session)
    except (ImportError, RuntimeError) as error:
        # Not an ordinary exception: a program that caught it would go on unchecked.
        raise SystemExit(f"devcheck: {error}") from error
