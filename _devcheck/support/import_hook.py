"""Running code right after a module is imported. Also loaded by path, before the package is."""

import sys

TYPE_CHECKING = False  # without importing typing: every Python child loads this file
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


class _Finder:
    def __init__(self, name: str, action: "Callable[[Any], None]") -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        # A spec can be asked for without an import following, so we stay until one does.
        def execute_then_act(module: "Any") -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self._action(module)

        loader.exec_module = execute_then_act
        return spec


def when_imported(name: str, action: "Callable[[Any], None]") -> None:
    """Call `action` with the module: now if it has been imported, else as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, action))
