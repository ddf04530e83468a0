"""The ways of reading a download that go round the dispatcher: tolist, torch.save and views."""

import ast
import builtins
import linecache
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from _devcheck.blame import source
from _devcheck.support import line_watch

from .. import native
from ..patching import Patch

# What can be asked of an array, or done with it, without reading it.
_READS_NOTHING = {"shape", "dtype", "ndim", "size", "nbytes", "strides", "flags", "ctypes", "base"}
_READS_NOTHING |= {"T", "reshape", "view", "ravel", "squeeze", "transpose", "asarray"}
_READS_NOTHING |= {"len", "isinstance", "type", "id", "memoryview", "setattr", "iter", "zip"}
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.FormattedValue, ast.For, ast.comprehension)


def _reads(node: ast.AST, names: set[str]) -> bool:
    def is_view(each: ast.AST) -> bool:
        return isinstance(each, ast.Name | ast.Attribute) and ast.unparse(each) in names

    if isinstance(node, ast.Subscript):  # which gives a view unless it takes single elements
        return is_view(node.value) and isinstance(node.ctx, ast.Load) and not _has_slice(node)
    if isinstance(node, ast.Call):
        operands = [*node.args, getattr(node.func, "value", node)]
        last_name = ast.unparse(node.func).rpartition(".")[2]
        return last_name not in _READS_NOTHING and any(map(is_view, operands))
    is_comparison = isinstance(node, ast.Compare) and type(node.ops[0]) not in (ast.Is, ast.IsNot)
    operates = is_comparison or isinstance(node, _OPERATIONS)
    return operates and any(map(is_view, ast.iter_child_nodes(node)))


def _has_slice(node: ast.Subscript) -> bool:
    return any(isinstance(each, ast.Slice) for each in ast.walk(node.slice))


def _may_wait(node: ast.AST, names: set[str]) -> bool:
    """Any call but the view's own, NumPy's or a built-in one."""
    if not isinstance(node, ast.Call) or (name := ast.unparse(node.func)) in vars(builtins):
        return False
    return not name.startswith(tuple(f"{each}." for each in (*names, "np", "numpy")))


class _View:
    """An array over a download that is in flight. Making one is no race, and programs do.

    It has been read if it ends within its own statement, or if a later line plainly reads it.
    """

    def __init__(self, tensor: torch.Tensor, view: object, frame: FrameType) -> None:
        self._tensor, self._site = tensor, native.current_site()
        self._is_temporary = True
        weakref.finalize(view, self._on_end).atexit = False
        self._follow(frame)

    def _follow(self, frame: FrameType) -> None:
        self._frame: FrameType | None = frame
        self._statement = source.statement_at((frame.f_code.co_filename, frame.f_lineno))
        if self._statement is None or not line_watch.watch(frame, self._on_line):
            self._frame = None

    def _names(self) -> Iterator[str]:
        if isinstance(self._statement, ast.Assign):
            yield from map(ast.unparse, self._statement.targets)

    def _on_end(self) -> None:
        if self._is_temporary and (self._frame or self._site == native.current_site()):
            native.host_reads(self._tensor, False)

    def _on_line(self, frame: FrameType | None) -> bool:
        is_in_flight = native.is_being_downloaded(self._tensor, False)
        if frame is None or not is_in_flight:
            caller, self._frame = self._frame and self._frame.f_back, None
            self._is_temporary &= is_in_flight and isinstance(self._statement, ast.Return)
            if caller and self._is_temporary:
                self._follow(caller)
            return False
        site = frame.f_code.co_filename, frame.f_lineno
        if (statement := source.statement_at(site)) is self._statement or statement is None:
            return True
        self._is_temporary, names = False, set(self._names())
        nodes = [statement, *source.expressions_at(site)]
        is_plain = ";" not in linecache.getline(*site)
        is_plain &= not any(_may_wait(node, names) for node in nodes)
        if is_plain and any(_reads(node, names) for node in nodes):
            native.host_reads(self._tensor, False)
        is_rebound = isinstance(statement, ast.Assign) and names & {
            *map(ast.unparse, statement.targets)
        }
        if is_rebound or not names:
            self._frame = None
        return self._frame is not None


def _is_being_downloaded(tensor: torch.Tensor) -> bool:
    if not native.is_any_pinned_in_flight():
        return False
    return isinstance(tensor, torch.Tensor) and native.is_being_downloaded(tensor, False)


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("_devcheck."):
        frame = frame.f_back
    return frame


def _before_saving(storage: Any) -> None:
    if native.is_any_pinned_in_flight() and storage.device.type == "cpu":
        with torch.utils._mode_utils.no_dispatch(), torch._C.DisableTorchFunction():
            native.host_reads(torch.empty(0, dtype=torch.uint8).set_(storage), True)


def install() -> None:
    # torch.save asks these of each storage. Ours goes first, and leaves the answer to the next.
    torch.serialization.register_package(-1, _before_saving, lambda storage, location: None)
    reason = "races of the host with a download"

    @Patch("torch:Tensor.tolist", reason).wrap
    def tolist(original: Any, tensor: torch.Tensor) -> Any:
        __tracebackhide__ = True
        if native.is_any_pinned_in_flight() and isinstance(tensor, torch.Tensor):
            native.host_reads(tensor, True)
        return original(tensor)

    @Patch("torch:Tensor.numpy", reason).wrap
    def numpy(original: Any, tensor: torch.Tensor, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        array = original(tensor, **kwargs)
        if _is_being_downloaded(tensor):
            _View(tensor, array, _caller())
        return array

    @Patch("torch:Tensor.__dlpack__", reason).wrap
    def dlpack(original: Any, tensor: torch.Tensor, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not _is_being_downloaded(tensor) or tensor.requires_grad or kwargs.get("copy"):
            return original(tensor, **kwargs)
        _View(tensor, alias := tensor.detach(), _caller())  # which lives as long as its consumer
        return original(alias, **kwargs)
