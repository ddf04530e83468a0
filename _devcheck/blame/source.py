"""What the user's source says, and what its names refer to. Runs none of their code."""

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import FrameType

import torch

Site = tuple[str, int]
MISSING = object()


@functools.lru_cache(maxsize=32)
def _statements(file: str) -> list[ast.stmt]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def statement_at(site: Site | None) -> ast.stmt | None:
    """The innermost statement that covers the line."""
    if site is None:
        return None
    file, line = site
    covering = [s for s in _statements(file) if s.lineno <= line <= (s.end_lineno or s.lineno)]
    return covering[-1] if covering else None


def expressions_at(site: Site | None) -> Iterator[ast.AST]:
    """The statement's expressions in source order, leaving out any block below it."""

    def visit(node: ast.AST) -> Iterator[ast.AST]:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.stmt):
                yield child
                yield from visit(child)

    if statement := statement_at(site):
        yield from visit(statement)


def calls_at(site: Site | None) -> list[tuple[str, ast.Call]]:
    """The calls that cover the line, each with its function as written."""
    return [
        (ast.unparse(node.func), node)
        for node in expressions_at(site)
        if isinstance(node, ast.Call) and site and node.lineno <= site[1] <= (node.end_lineno or 0)
    ]


def variables(frame: FrameType) -> dict[str, object]:
    """A copy of the frame's variables that leaves none of them pinned."""
    snapshot = frame.f_locals
    copied = {name: value for name, value in snapshot.items() if isinstance(name, str)}
    # Before Python 3.13 the frame keeps the snapshot, and with it what the program then deletes.
    # The three references are the frame's, ours and the call's; a fourth is the user's locals().
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_function and type(snapshot) is dict and sys.getrefcount(snapshot) <= 3:
        code = frame.f_code
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            snapshot.pop(name, None)
    return copied


def evaluate(node: ast.AST, frame: FrameType) -> object:
    """The value of a name, attribute or subscript in `frame`, or MISSING."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return variables(frame).get(node.id, frame.f_globals.get(node.id, MISSING))
    if isinstance(node, ast.Attribute):
        owner = evaluate(node.value, frame)
        if isinstance(owner, torch.nn.Module):
            for table in ("_parameters", "_buffers", "_modules"):
                if node.attr in vars(owner).get(table, ()):
                    return vars(owner)[table][node.attr]
        if isinstance(owner, torch.Tensor) and node.attr == "grad" and owner.is_leaf:
            return owner.grad
        return inspect.getattr_static(owner, node.attr, MISSING)
    if isinstance(node, ast.Subscript):
        owner, key = evaluate(node.value, frame), evaluate(node.slice, frame)
        if isinstance(owner, dict) and isinstance(key, str | int):
            return dict.get(owner, key, MISSING)
        if isinstance(owner, list | tuple) and isinstance(key, int) and 0 <= key < len(owner):
            return owner[key]
    return MISSING
