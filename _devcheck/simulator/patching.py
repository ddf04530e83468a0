"""The registry of patches to other people's Python. `devcheck doctor --patches` lists them."""

import dataclasses
import functools
import importlib.machinery
import inspect
import sys
from collections.abc import Callable
from typing import Any

from _devcheck.support.import_hook import when_imported

Function = Callable[..., Any]
registry: list["Patch"] = []
on_missing: Callable[["Patch"], None] = lambda patch: None  # noqa: E731
# By target: the original, and its wraps by their order.
_wraps: dict[str, tuple[Any, dict[int, Function]]] = {}


@dataclasses.dataclass
class Patch:
    """Call one of its methods. It takes effect now, or as soon as the module is imported."""

    target: str  # as in "torch.nn:Module._apply"
    reason: str  # what is off without it
    also_in: str = ""  # a package whose modules have imported the old value by name
    order: int = 0  # among the wraps of one target, the higher is the outer
    is_applied: bool = False
    problem: str = ""  # why it could not be

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    def wrap(self, replacement: Function) -> None:
        """A decorator. The function gets the original as its first argument."""
        path, _, name = self.target.partition(":")[2].rpartition(".")

        def add(owner: Any) -> None:
            original, wraps = _wraps.setdefault(self.target, (getattr(owner, name), {}))
            assert self.order not in wraps, f"the wraps of {self.target} need an order"
            wraps[self.order] = replacement
            whole: Any = functools.reduce(wrapped, [wraps[it] for it in sorted(wraps)], original)
            is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
            self._set(owner, name, staticmethod(whole) if is_static else whole)

        self._register(path, add)

    def replace(self, **attributes: object) -> None:
        """Set attributes of the target, each of which it must have."""

        def set_all(owner: Any) -> None:
            for name in attributes.keys() & dir(owner):
                self._set(owner, name, attributes[name])
            for name in attributes:
                getattr(owner, name)

        self.edit(set_all)

    def provide(self, **attributes: object) -> None:
        """Set attributes of the target that it may lack, as on a CPU wheel."""

        def set_all(owner: Any) -> None:
            for name, value in attributes.items():
                self._set(owner, name, value)

        self.edit(set_all)

    def edit(self, change: Callable[[Any], object]) -> None:
        """Call `change` with the target."""
        self._register(self.target.partition(":")[2], change)

    def _set(self, owner: Any, name: str, value: object) -> None:
        if self.also_in and name in vars(owner):
            old = vars(owner)[name]
            for key, module in list(sys.modules.items()):
                is_within = f"{key}.".startswith(f"{self.also_in}.")
                if is_within and getattr(module, "__dict__", {}).get(name, ()) is old:
                    setattr(module, name, value)
        setattr(owner, name, value)

    def _register(self, path: str, change: Callable[[Any], object]) -> None:
        def apply(module: Any) -> None:
            try:
                change(functools.reduce(getattr, path.split(".") if path else (), module))
                self.is_applied = True
            except (AttributeError, ImportError, LookupError) as error:
                self._fail(f"{type(error).__name__}: {error}")

        registry.append(self)
        when_imported(self.module, apply)
        self._look_for_module(depth=1)

    def _look_for_module(self, depth: int) -> None:
        """In each package as it is imported, since a module that has moved never would be."""
        parts = self.module.split(".")

        def look_in(package: Any) -> None:
            child, folders = ".".join(parts[: depth + 1]), getattr(package, "__path__", [])
            if child in sys.modules or importlib.machinery.PathFinder.find_spec(child, folders):
                self._look_for_module(depth + 1)
            elif getattr(package, "__file__", None):  # or it is a mere folder of that name
                self._fail(f"there is no module {child}")

        if depth < len(parts) and self.module not in sys.modules:
            when_imported(".".join(parts[:depth]), look_in)

    def _fail(self, problem: str) -> None:
        self.problem = problem
        on_missing(self)


def wrapped(original: Function, replacement: Any) -> Function:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return replacement(original, *args, **kwargs)

    return wrapper


def substitute_class(theirs: Any, ours: type) -> None:
    """In its module and that one's package. Code that has imported `theirs` gets `ours` from it."""
    theirs.__new__ = lambda cls, *args, **kwargs: ours(*args, **kwargs)
    ours.__module__ = theirs.__module__
    for module in (theirs.__module__, theirs.__module__.rpartition(".")[0]):
        setattr(sys.modules[module], theirs.__name__, ours)


def rebase(theirs: type, base: type) -> None:
    """Substitute a class with the body of `theirs` on another base."""
    body = {k: v for k, v in vars(theirs).items() if k not in ("__dict__", "__weakref__")}
    ours = type(theirs.__name__, (base,), body)
    for member in body.values():
        function = getattr(member, "__func__", None) or getattr(member, "fget", member)
        for cell in getattr(function, "__closure__", None) or ():
            if cell.cell_contents is theirs:  # what super() goes by
                cell.cell_contents = ours
    substitute_class(theirs, ours)
