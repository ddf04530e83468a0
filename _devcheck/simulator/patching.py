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


def rebase(theirs: type, base: type) -> type:
    """A class with the body of `theirs` on another base. Calling `theirs` then makes one of it."""
    body = {k: v for k, v in vars(theirs).items() if k not in ("__dict__", "__weakref__")}
    ours = type(theirs.__name__, (base,), body)
    for member in body.values():
        function = getattr(member, "__func__", None) or getattr(member, "fget", member)
        for cell in getattr(function, "__closure__", None) or ():
            if cell.cell_contents is theirs:  # what super() goes by
                cell.cell_contents = ours
    assign(theirs, __new__=lambda cls, *args, **kwargs: ours(*args, **kwargs))
    return ours
