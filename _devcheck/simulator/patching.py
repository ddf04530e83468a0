"""Replacing parts of other people's Python."""

import functools
from collections.abc import Callable
from typing import Any


def wrap(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorator that replaces ``owner.name``. The function gets the original as first argument."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return replacement(original, *args, **kwargs)

        setattr(owner, name, wrapper)

    return install


def assign(owner: object, **attributes: object) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)
