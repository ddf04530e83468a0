"""What the user's source says, and what its names refer to. Runs none of their code."""

import ast
import collections
import dataclasses
import functools
import inspect
import itertools
import linecache
import sys
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch

from .inspection import MISSING, attributes, class_attribute, is_a
from .origin import Site

Names = Mapping[str, Any]
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclasses.dataclass
class _File:
    statements: dict[int, ast.stmt]  # the innermost that covers each line
    imports: list[ast.Import | ast.ImportFrom]
    starting_on: dict[int, list[ast.stmt]]  # each line
    loops: list[range]
    enclosing: dict[ast.AST, tuple[ast.stmt, ...]]  # within its function, innermost first
    scopes: dict[ast.AST, ast.AST]  # its function, its class or the module


@functools.cache
def _parse(file: str) -> _File:
    parsed = _File({}, [], collections.defaultdict(list), [], {}, {})
    try:
        with warnings.catch_warnings(action="ignore"):  # the program has heard them once
            tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return parsed
    for node in ast.walk(tree):  # outer statements first
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
                if isinstance(node, _SCOPES):
                    parsed.enclosing[child], parsed.scopes[child] = (), node
                else:
                    own = (node,) if isinstance(node, ast.stmt) else ()
                    parsed.enclosing[child] = own + parsed.enclosing[node]
                    parsed.scopes[child] = parsed.scopes[node]
        if isinstance(node, ast.stmt):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            lines = range(first, (node.end_lineno or node.lineno) + 1)
            parsed.statements.update(dict.fromkeys(lines, node))
            parsed.starting_on[node.lineno].append(node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            parsed.imports.append(node)
        if isinstance(node, ast.For | ast.While | ast.ListComp):
            parsed.loops.append(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return parsed


def statement_at(site: Site | None) -> ast.stmt | None:
    return _parse(site[0]).statements.get(site[1]) if site else None


def is_in_loop(frame: FrameType) -> bool:
    return any(frame.f_lineno in lines for lines in _parse(frame.f_code.co_filename).loops)


def enclosing(file: str, statement: ast.stmt) -> tuple[ast.stmt, ...]:
    """The statements around it in its function, innermost first."""
    return _parse(file).enclosing[statement]


def scope_at(site: Site) -> ast.AST | None:
    """Its function, its class or the module."""
    statement = statement_at(site)
    return statement and _parse(site[0]).scopes[statement]


def statements_beside(file: str, statement: ast.stmt) -> list[ast.stmt]:
    """All those of its function, in source order."""
    scopes = _parse(file).scopes
    same = (it for it in scopes if isinstance(it, ast.stmt) and scopes[it] is scopes[statement])
    return sorted(same, key=lambda it: (it.lineno, it.col_offset))


def expressions_of(node: ast.AST) -> Iterator[ast.AST]:
    """A statement's expressions in source order, leaving out any block below it."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield child
            yield from expressions_of(child)


def expressions_at(site: Site | None) -> Iterator[ast.AST]:
    if statement := statement_at(site):
        yield from expressions_of(statement)


@functools.lru_cache(maxsize=4096)
def running_statement(code: types.CodeType, instruction: int) -> ast.stmt | None:
    """By its column too, since a line may hold several, as in `if done: break`."""
    file, positions = code.co_filename, code.co_positions()
    line, _, column, _ = next(itertools.islice(positions, instruction // 2, None))
    if (found := statement_at((file, line or 0))) is None or column is None:
        return found
    same_line = [it for it in _parse(file).starting_on[line or 0] if it.col_offset <= column]
    return max(same_line, key=lambda it: it.col_offset, default=found)


def calls_at(site: Site | None) -> list[ast.Call]:
    """The calls that cover the line."""
    return [
        node
        for node in expressions_at(site)
        if isinstance(node, ast.Call) and site and node.lineno <= site[1] <= (node.end_lineno or 0)
    ]


def variables(frame: FrameType) -> Names:
    """The frame's variables, leaving none of them pinned."""
    snapshot = frame.f_locals
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # a module's or a class's
        return snapshot if type(snapshot) is dict else {}
    copied = dict(snapshot)
    # Before Python 3.13 the frame keeps the snapshot, and with it what the program then deletes.
    # The three references are the frame's, ours and the call's; a fourth is the user's locals().
    # After a trace or profile function, Python copies the snapshot back into the frame.
    is_watched = frame.f_trace is not None or sys.getprofile() is not None
    if type(snapshot) is dict and sys.getrefcount(snapshot) <= 3 and not is_watched:
        code = frame.f_code
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            snapshot.pop(name, None)
    return copied


def names_in(frame: FrameType) -> Names:
    return collections.ChainMap(variables(frame), frame.f_globals)  # type: ignore[arg-type]


def _imported_by(file: str) -> dict[str, object]:
    names: dict[str, object] = {}
    for node in _parse(file).imports:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                names[alias.asname or module] = sys.modules.get(module)
            elif not node.level and alias.name != "*":
                members = attributes(sys.modules.get(node.module or ""))
                names[alias.asname or alias.name] = members.get(alias.name)
    return names


def _globals_of(file: str) -> Names:
    for module in list(sys.modules.values()):
        if type(module) is types.ModuleType and vars(module).get("__file__") == file:
            return vars(module)
    return attributes(sys.modules.get("__main__"))  # a notebook's cells have no module each


def names_at(site: Site, frames: Sequence[FrameType]) -> Names:
    """The names that the line could see, although its function may have returned."""
    file, line = site
    in_file = [frame for frame in frames if frame.f_code.co_filename == file]
    for frame in in_file:
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if is_function and any(line == each for _, _, each in frame.f_code.co_lines()):
            return names_in(frame)
    scope = in_file[0].f_globals if in_file else _globals_of(file)
    return collections.ChainMap(scope, _imported_by(file))  # type: ignore[arg-type]


def _attribute(owner: object, name: str) -> object:
    stored = attributes(owner)
    for table in ("_parameters", "_buffers", "_modules") if is_a(owner, torch.nn.Module) else ():
        if is_a(stored.get(table), dict) and dict.__contains__(stored[table], name):
            return dict.get(stored[table], name)
    if type(owner) in (torch.Tensor, torch.nn.Parameter) and name == "grad":
        return owner.grad if owner.is_leaf else MISSING  # type: ignore[attr-defined]
    return stored[name] if name in stored else class_attribute(type(owner), name)


def evaluate(node: ast.AST, names: Names) -> object:
    """The value of a name, attribute or subscript, or MISSING."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return names.get(node.id, MISSING)
    if isinstance(node, ast.Attribute):
        return _attribute(evaluate(node.value, names), node.attr)
    if isinstance(node, ast.Subscript):
        owner, key = evaluate(node.value, names), evaluate(node.slice, names)
        if is_a(owner, dict) and type(key) in (str, int):
            return dict.get(owner, key, MISSING)
        sequence: Any
        for sequence in (list, tuple):
            if is_a(owner, sequence) and type(key) is int and 0 <= key < sequence.__len__(owner):
                return sequence.__getitem__(owner, key)
    return MISSING
