"""Lengths that flash-attn takes on trust. Where they are wrong, a GPU raises nothing."""

import dataclasses
import itertools

import torch
from torch import Tensor

from _devcheck.simulator import native
from _devcheck.simulator.errors import reporter

from ._checks import OP, require

_LARGEST_BLOCK = 128  # of rows, in any of its kernels


def _values_of(tensor: Tensor) -> list[int]:
    """Empty where they mean nothing."""
    if torch.compiler.is_compiling() or native.is_made_up(tensor):
        return []
    if torch.cuda.is_current_stream_capturing():
        return []
    with native.AccessScope(OP, tensor.device) as scope:  # .tolist() would be the program's wait
        return scope.read(tensor).tolist()


def check_cache_holds(used: Tensor, added: int, capacity: int, limit: str) -> None:
    """Version 2.8.3 does not check this; its kernel runs into other sequences' memory."""
    __tracebackhide__ = True
    needed = max(_values_of(used), default=0) + added
    require(
        needed <= capacity,
        f"a sequence has {needed} keys, and {limit} has room for {capacity}",
        "make the cache longer, or stop generating when it is full",
        "out-of-bounds",
    )


def longest_of(side: str, offsets: Tensor, claimed: int, rows: int | None, is_used: bool) -> int:
    """At least `claimed`. `is_used` says whether this call sizes a grid by that."""
    __tracebackhide__ = True
    if not (ends := _values_of(offsets)):
        return claimed
    require(
        rows is None or ends[-1] <= rows,
        f"cu_seqlens_{side} ends at {ends[-1]}, and {side} has {rows} rows",
        "compute the offsets from the tokens that were packed",
        "out-of-bounds",
    )
    longest = max((end - start for start, end in itertools.pairwise(ends)), default=0)
    if longest <= claimed:
        return claimed
    # A claim that is short by less than a block may get by.
    is_certain = is_used and longest > -(-claimed // _LARGEST_BLOCK) * _LARGEST_BLOCK
    message = (
        f"{OP}: max_seqlen_{side} is {claimed}, but a sequence has {longest} tokens, so a GPU "
        f"{'leaves' if is_certain else 'may leave'} rows unwritten"
    )
    hint = f"pass the longest of this batch, as int(cu_seqlens_{side}.diff().max())"
    active, severity = reporter.current(), "error" if is_certain else "warning"
    active.survive(
        (OP, native.current_site(), severity),
        lambda: dataclasses.replace(
            active.here("unwritten-memory", message, OP, hint), severity=severity
        ),
    )
    return longest
