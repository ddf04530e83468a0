"""Patching safetensors.torch. If it is what imports torch, we come before its functions exist."""

import types
from collections.abc import Callable
from typing import Any

from .patching import Patch

_actions: list[Callable[[], None]] = []


class _PatchedOnFirstUse(types.ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name.startswith(("save", "load")):
            self.__class__ = types.ModuleType  # type: ignore[assignment]
            for action in _actions:
                action()
        return types.ModuleType.__getattribute__(self, name)


def before_first_use(action: Callable[[], None]) -> None:
    if not _actions:
        Patch("safetensors.torch", "its files' checks").provide(__class__=_PatchedOnFirstUse)
    _actions.append(action)
