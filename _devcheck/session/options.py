"""The settings as command-line options, for argparse and for pytest."""

import argparse
from collections.abc import Iterable
from typing import Any

from .settings import DECLARED


class _Switch(argparse.Action):
    """Not BooleanOptionalAction, which would put "no-" before pytest's prefix."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, option_string == self.option_strings[0])


def keys_of(entry_point: str) -> list[str]:
    return [key for key, declared in DECLARED.items() if declared.only in ("", entry_point)]


def flags(key: str, prefix: str = "--") -> list[str]:
    return [prefix + key] + [f"{prefix}no-{key}"] * isinstance(DECLARED[key].default, bool)


def details(key: str) -> dict[str, Any]:
    """The keywords of add_argument. An option that is not given is None."""
    declared = DECLARED[key]
    common = {"help": declared.help, "default": None}
    if isinstance(declared.default, bool):
        return {**common, "action": _Switch, "nargs": 0}
    action = "append" if declared.default == () else "store"
    return {**common, "action": action, "metavar": declared.metavar}


def given(parsed: object, keys: Iterable[str], prefix: str = "") -> dict[str, Any]:
    values = {key: getattr(parsed, (prefix + key).replace("-", "_")) for key in keys}
    return {key: value for key, value in values.items() if value is not None}
