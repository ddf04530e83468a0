"""Which statements of a function depend on a value that one of them obtains, by its source."""

import ast
import dataclasses
import functools
import re
from collections.abc import Iterator

from . import source

_COLLECTING = ("append", "extend", "add", "insert")
_TESTS_FOR_NAN = re.compile(r"is_?(finite|nan|inf)")


@dataclasses.dataclass(eq=False)
class Influence:
    origin: ast.stmt
    users: set[ast.stmt] = dataclasses.field(default_factory=set)  # of it, or of what comes of it
    controlled: set[ast.stmt] = dataclasses.field(default_factory=set)  # by a branch on it
    # Those that use what such a branch assigns, which may then be missing.
    users_of_branches: set[ast.stmt] = dataclasses.field(default_factory=set)
    exits: set[ast.stmt] = dataclasses.field(default_factory=set)  # with which it ends work early
    is_returned: bool = False
    endless_loop: ast.stmt | None = None  # one that nothing else can end


def _names_in(node: ast.AST) -> set[str]:
    return {
        ast.unparse(each)
        for each in ast.walk(node)
        if isinstance(each, ast.Name | ast.Attribute) and isinstance(each.ctx, ast.Load)
    }


def _assigned_by(statement: ast.stmt) -> Iterator[str]:
    for node in source.expressions_of(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                yield ast.unparse(node.value if isinstance(node, ast.Subscript) else node)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _COLLECTING:
            yield ast.unparse(node.func).rpartition(".")[0]


def _is_exit(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func) in ("sys.exit", "exit", "quit", "os._exit")
    return isinstance(statement, ast.Break | ast.Return)


def _has_no_end(loop: ast.stmt) -> bool:
    if isinstance(loop, ast.For):
        return bool(re.match(r"(itertools\.)?(count|cycle)\(", ast.unparse(loop.iter)))
    return isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant)


class _Analysis:
    def __init__(self, file: str, origin: ast.stmt) -> None:
        self._above = functools.partial(source.enclosing, file)
        self.influence = Influence(origin)
        self._names: set[str] = set()
        self._mixed: set[str] = set()  # those that something else decides as well
        self._from_branches: set[str] = set()
        self._told: set[str] = set()  # objects that were handed it, such as an early stopper
        self._branches: set[ast.stmt] = set()
        self._gates: set[ast.stmt] = set()  # the branches that nothing else can open
        self._statements = source.statements_beside(file, origin)
        loops = [it for it in self._above(origin) if isinstance(it, ast.For | ast.While)]
        later = self._statements[self._statements.index(origin) :]
        again = [it for it in self._statements if loops and loops[-1] in (it, *self._above(it))]
        for statement in [*later, *again]:
            self._visit(statement)
        candidates = [origin] * isinstance(origin, ast.While) + loops
        self.influence.endless_loop = next(filter(self._is_endless, candidates), None)

    def _decides(self, test: ast.expr, outcome: bool, is_origin: bool) -> bool:
        """Whether the test can have that outcome only with the value's consent."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self._decides(test.operand, not outcome, is_origin)
        if isinstance(test, ast.BoolOp):
            if isinstance(test.op, ast.And) == outcome:
                return any(self._decides(each, outcome, is_origin) for each in test.values)
            return all(self._decides(each, outcome, False) for each in test.values)
        return is_origin or bool(_names_in(test) & (self._names - self._mixed | self._told))

    def _visit(self, statement: ast.stmt) -> None:
        found, is_origin = self.influence, statement is self.influence.origin
        nodes = list(source.expressions_of(statement))
        used = set().union(*map(_names_in, nodes))
        if isinstance(statement, ast.AugAssign):
            used.add(ast.unparse(statement.target))
        depends = is_origin or bool(used & self._names)
        is_controlled = not self._branches.isdisjoint(self._above(statement))
        # As in "did not converge", after a loop that the value should have ended.
        is_controlled |= isinstance(statement, ast.Raise) and bool(found.exits)
        found.users.update([statement] * (depends and not is_origin))
        found.controlled.update([statement] * is_controlled)
        found.users_of_branches.update([statement] * bool(used & self._from_branches))
        if isinstance(statement, ast.If | ast.While) and (depends or used & self._told):
            self._branch(statement, is_origin)
        gives = isinstance(statement, ast.Return) or any(type(it) is ast.Yield for it in nodes)
        found.is_returned |= gives and (depends or is_controlled)
        if is_controlled and _is_exit(statement):
            is_in_loop = any(isinstance(it, ast.For | ast.While) for it in self._above(statement))
            is_an_answer = getattr(statement, "value", None) and gives and not is_in_loop
            found.exits.update([statement] * (not is_an_answer))
        self._assign(statement, nodes, depends, is_controlled)

    def _branch(self, statement: ast.If | ast.While, is_origin: bool) -> None:
        if _TESTS_FOR_NAN.search(ast.unparse(statement.test)):  # which gets the usual answer
            return
        self._branches.add(statement)
        if self._decides(statement.test, isinstance(statement, ast.If), is_origin):
            self._gates.add(statement)
        self.influence.exits.update([statement] * isinstance(statement, ast.While))

    def _assign(
        self, statement: ast.stmt, nodes: list[ast.AST], depends: bool, is_controlled: bool
    ) -> None:
        assigned = set(_assigned_by(statement))
        if depends and isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            callee = ast.unparse(statement.value.func)
            self._told.add(callee.rpartition(".")[0] or callee)
        is_in_branch = any(isinstance(it, ast.If) for it in self._above(statement))
        if depends or (is_controlled and is_in_branch):
            self._names |= assigned
            self._from_branches |= set() if depends else assigned
            if any(isinstance(node, ast.BoolOp | ast.BitOr) for node in nodes):
                self._mixed |= assigned
        elif is_in_branch:
            self._mixed |= assigned & self._names
        elif isinstance(statement, ast.Assign | ast.For):
            self._names -= assigned

    def _is_endless(self, loop: ast.stmt) -> bool:
        def leaves(statement: ast.stmt) -> bool:
            above = self._above(statement)
            loops = [it for it in above if isinstance(it, ast.For | ast.While)]
            is_own = loop in (loops[:1] if isinstance(statement, ast.Break) else loops)
            return is_own and (_is_exit(statement) or isinstance(statement, ast.Raise))

        exits = [it for it in self._statements if leaves(it)]
        gated = [it for it in exits if not self._gates.isdisjoint(set(self._above(it)) - {loop})]
        others = [it for it in exits if it not in gated and not isinstance(it, ast.Raise)]
        return not others and (loop in self._gates or (_has_no_end(loop) and bool(gated)))


@functools.lru_cache(maxsize=4096)
def of_value_in(file: str, origin: ast.stmt) -> Influence:
    return _Analysis(file, origin).influence
