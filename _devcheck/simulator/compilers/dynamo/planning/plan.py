"""What Inductor's code for one graph would do, as plain data."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias

import sympy
import torch

from _devcheck.blame.origin import Site

Size: TypeAlias = int | sympy.Expr
Symbols: TypeAlias = dict[sympy.Symbol, int]


class UnplannableError(Exception):
    """The graph has something that a plan cannot describe."""


@dataclasses.dataclass(frozen=True)
class Operand:
    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]
    dtype: torch.dtype


@dataclasses.dataclass(frozen=True)
class FusedKernel:
    name: str
    device: int
    bytes_read: Size
    bytes_written: Size
    is_reduction: bool
    instructions: Size = 0


@dataclasses.dataclass(frozen=True)
class LibraryCall:
    op: torch._ops.OpOverload
    device: int
    args: tuple[Any, ...]  # with an Operand for each tensor
    kwargs: dict[str, Any]
    results: tuple[Operand, ...]


@dataclasses.dataclass(frozen=True)
class OpaqueCall:
    """A collective, transfer, custom op or user's Triton kernel. It is timed as it runs."""

    name: str


Work: TypeAlias = FusedKernel | LibraryCall | OpaqueCall | None


@dataclasses.dataclass(frozen=True)
class Block:
    """One allocation. Buffers that reuse it share its name."""

    name: str
    device: int
    bytes: Size


@dataclasses.dataclass(frozen=True)
class Step:
    allocated: tuple[Block, ...]
    work: Work
    freed: tuple[str, ...]
    site: Site | None


@dataclasses.dataclass(frozen=True)
class Plan:
    inputs: tuple[str, ...]  # each is also the name of its block
    steps: tuple[Step, ...]
    # Each output's name in the graph, and its block. Both are empty for what is no tensor.
    outputs: tuple[tuple[str, str], ...]
    hints: Symbols  # as traced


class Sizes:
    """Evaluates a plan's sizes for one call."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._values = {symbol: sympy.Integer(value) for symbol, value in symbols.items()}
        self._known: dict[sympy.Expr, int] = {}

    def of(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._known:
            self._known[size] = int(size.xreplace(self._values))
        return self._known[size]

    def of_all(self, sizes: Iterable[Size]) -> list[int]:
        return [self.of(size) for size in sizes]
