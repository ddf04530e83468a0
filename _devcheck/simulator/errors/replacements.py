"""What replaces a function that the simulator has no use for, or no means to run."""

from collections.abc import Callable
from typing import Any, NoReturn

from . import reporter


def unavailable(feature: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        __tracebackhide__ = True
        raise reporter.current().not_simulated(feature)

    return refuse


def nothing(*args: Any, **kwargs: Any) -> None:
    """For calls that have no effect where work is done at once."""
