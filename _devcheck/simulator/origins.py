"""Turning origin tracking on, and telling it which code is the user's."""

import os
import sys
import sysconfig
import traceback
import weakref
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import torch

from _devcheck.blame.origin import Move, Origin, Site
from _devcheck.session import installed
from _devcheck.session.session import Session
from _devcheck.support.console import say
from _devcheck.support.folders import PACKAGE

from . import native
from .patching import Patch

BALLAST = "<ballast>"  # how the files of memory/ballast.py's generated code start
COMPILED_CALL = "called from"
# By id, since a module's class may define equality.
_moves: dict[int, tuple[weakref.ref[torch.nn.Module], Move]] = {}


def origin_of(tensor: torch.Tensor) -> Origin:
    return Origin(*native.origin(tensor))


def user_site(steps: Iterable[tuple[FrameType, int]]) -> Site | None:
    """The first of these lines that is the user's, or was traced from one."""
    sites = (native.user_site(frame.f_code.co_filename, line or 0) for frame, line in steps)
    return next(filter(None, sites), None)


def calling_site() -> Site | None:
    """The innermost line of the user's that is running as it was written, and not as a graph."""
    rewritten = getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", ())
    for frame, line in traceback.walk_stack(sys._getframe()):
        if native.is_user_file(frame.f_code.co_filename) and frame.f_code not in rewritten:
            return frame.f_code.co_filename, line
    return None


def lines_of_running_graph() -> set[Site | None]:
    """If the innermost line of the user's is running as a graph, all those of that graph."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if native.is_user_file(file):
            break
        if native.user_site(file, line or 0):
            return {native.user_site(file, each) for _, _, each in frame.f_code.co_lines() if each}
    return set()


def last_move(module: torch.nn.Module) -> Move | None:
    return _moves.get(id(module), (None, None))[1]


def _watch_moves() -> None:
    @Patch("torch.nn:Module._apply", "saying where a module was moved", order=1).wrap
    def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        moved = original(module, *args, **kwargs)
        if not torch.compiler.is_dynamo_compiling():
            key = id(module)
            watcher = weakref.ref(module, lambda _, forget=_moves.pop: forget(key, None))  # type: ignore[misc]
            _moves[key] = watcher, Move(native.begin_epoch(), native.current_site())
        return moved


def _path_rules(session: Session) -> list[tuple[str, bool]]:
    """The longest prefix decides, and of two that are the same, the later."""
    settings, copies = session.settings, installed.copies(session.root)

    def with_copies(paths: Sequence[str]) -> list[str]:
        copied = (copy.in_copy(path) for copy in copies for path in paths)
        return [*paths, *filter(None, copied)]

    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    folders += [*torch.__path__, str(PACKAGE), str(PACKAGE.with_name("torch_devcheck"))]
    generated = ("<frozen ", "<shim>", "<eval_with_key>", "<@beartype", BALLAST)
    rules = [(prefix, False) for prefix in generated]
    for paths, is_user_code in [
        ([str(copy.path) for copy in copies], True),
        ([*folders, *with_copies(settings.library_code)], False),
        (with_copies(settings.user_code), True),
    ]:
        for path in paths:
            spellings = {path, os.path.realpath(path)}
            rules += [(each + os.sep * os.path.isdir(each), is_user_code) for each in spellings]
    return rules


def _frames_read_correctly() -> bool:
    native.set_path_rules([(__file__, True)])
    is_on = native.set_tracking(True)
    return bool(is_on and native.current_site() == (__file__, sys._getframe().f_lineno))


def _watch_foreign_memory() -> None:
    """Cover the ways of making a CPU tensor that pass neither the allocator nor the dispatcher."""
    reason = "the origins of tensors on foreign memory"
    for target in ("torch:frombuffer", "torch._C:_from_dlpack"):

        @Patch(target, reason).wrap
        def make(original: Any, *args: Any, **kwargs: Any) -> Any:
            tensor = original(*args, **kwargs)
            if type(tensor) is torch.Tensor and torch._C._has_storage(tensor) and tensor.is_cpu:
                native.record_foreign(tensor.untyped_storage())
            return tensor

    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):

        @Patch(f"torch:UntypedStorage.{name}", reason).wrap
        def share(original: Any, storage: torch.UntypedStorage, *args: Any) -> Any:
            return native.keeping_origin(storage, lambda: original(storage, *args))


def install(session: Session) -> None:
    works = _frames_read_correctly()
    native.set_path_rules(_path_rules(session))
    native.set_tracking(works)
    if works:
        _watch_foreign_memory()
        _watch_moves()
    else:
        say(
            "devcheck: this Python's frames cannot be read, so findings will not say where "
            "tensors were made"
        )
