"""Running code right after a module is imported. Also loaded by path, before the package is."""

import sys

TYPE_CHECKING = False  # without importing typing: every Python child loads this file
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_waiting: "dict[str, list[Callable[[Any], None]]]" = {}


class _Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        # A spec can be asked for without an import following, and a loader may serve many modules.
        def execute_then_act(module: "Any") -> None:
            execute(module)
            for action in _waiting.pop(name, ()) if module.__name__ == name else ():
                action(module)

        loader.exec_module = execute_then_act
        return spec


def _install_finder() -> None:
    finder, machinery = _Finder(), sys.modules["_frozen_importlib"]
    find_spec = machinery._find_spec
    sys.meta_path.insert(0, finder)

    # A finder that has pushed in front may claim any module, as pytest's does for `python_files`.
    def find_with_ours_first(name: str, *args: "Any", **kwargs: "Any") -> "Any":
        if name in _waiting and sys.meta_path[0] is not finder:
            sys.meta_path[:] = [finder, *(each for each in sys.meta_path if each is not finder)]
        return find_spec(name, *args, **kwargs)

    machinery._find_spec = find_with_ours_first  # type: ignore[attr-defined]


_has_finder = False


def when_imported(name: str, action: "Callable[[Any], None]") -> None:
    """Call `action` with the module: now if it has been imported, else as soon as it is."""
    global _has_finder
    if name in sys.modules:
        return action(sys.modules[name])
    if not _has_finder:
        _has_finder = True
        _install_finder()
    _waiting.setdefault(name, []).append(action)
