"""Flex attention, a few queries at a time.

PyTorch's reference holds the whole score matrix several times over, which a GPU's kernel never
does, and a captured graph would keep all of that for good.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import native
from ..errors import reporter
from ..memory.counting import counting_results_only

MOST_SCORES = 2**22
# What the reference holds at once for each score, under the referee.
_FORWARD_BYTES, _BACKWARD_BYTES = 13, 27
_REFERENCE = torch._C.DispatchKey.CompositeExplicitAutograd


def _is_on_device(query: Tensor) -> bool:
    return type(query) is Tensor and query.is_cuda


def _on_device(tree: Any) -> list[Tensor]:
    return [it for it in tree_leaves(tree) if isinstance(it, Tensor) and it.is_cuda]


def _captured(kernel: Callable[..., Any], arguments: tuple) -> Any:
    """As one step of a CUDA graph, which keeps the results of each of its steps."""
    __tracebackhide__ = True
    name, device = "flex_attention", arguments[0].device
    with native.AccessScope(name, device) as scope:
        for each in _on_device(arguments):
            scope.read(each)
        results = native.run_uncounted(lambda: kernel(*arguments))
        with native.AccessScope(name, device) as undeclared:
            results = tree_map_only(Tensor, lambda it: undeclared.read(it).clone(), results)
        results = tree_map_only(Tensor, scope.adopt, results)
        given, kept = tree_map_only(Tensor, native.frozen, (arguments, results))

        def replay() -> None:
            for old, new in zip(_on_device(kept), _on_device(kernel(*given)), strict=True):
                old.copy_(new)

        scope.rerun_with(replay)
    return results


def _counted(kernel: Callable[..., Any], bytes_per_score: int) -> Callable[..., Any]:
    """Outside torch.compile, a GPU too runs the reference."""

    def run(query: Tensor, key: Tensor, *rest: Any) -> Any:
        __tracebackhide__ = True
        if not _is_on_device(query):
            return kernel(query, key, *rest)
        if not (native.uploads_are_constants() or reporter.current().settings.compile_eagerly):
            scores = query.shape[:3].numel() * key.size(2)
            native.count_briefly(query.device.index, bytes_per_score * scores)
        if native.capture_number(torch._C._accelerator_getStream(query.device.index)):
            return _captured(kernel, (query, key, *rest))
        return counting_results_only(lambda: kernel(query, key, *rest))

    return run


def _slices(query: Tensor, key: Tensor) -> list[slice]:
    if not _is_on_device(query) or reporter.current().settings.shapes_only:
        return []
    rows = max(1, MOST_SCORES // max(1, query.size(0) * query.size(1) * key.size(2)))
    return [slice(first, first + rows) for first in range(0, query.size(2), rows)]


def _shifted(function: Callable[..., Any] | None, position: int, rows: slice) -> Any:
    """`position` is that of the query's index among its arguments."""

    def shifted(*arguments: Any) -> Any:
        assert function is not None
        index = arguments[position] + rows.start
        return function(*arguments[:position], index, *arguments[position + 1 :])

    return None if function is None else shifted


def _shifted_mask(block_mask: tuple, rows: slice) -> tuple:
    return *block_mask[:-1], _shifted(block_mask[-1], 2, rows)


def _add(total: Tensor | None, part: Tensor | None) -> Tensor | None:
    if part is None:
        return None
    wide = part.to(torch.promote_types(part.dtype, torch.float32))
    return wide if total is None else total.add_(wide)


def install(module: Any) -> None:
    whole_forward = module.flex_attention.py_kernels[_REFERENCE]
    whole_backward = module.flex_attention_backward.py_kernels[_REFERENCE]

    def join(parts: Any, query: Tensor) -> Any:
        return module._permute_strides(torch.cat(parts, 2), query.stride())

    def forward(*arguments: Any) -> Any:
        query, key, value, score_mod, mask, *rest = arguments
        if len(slices := _slices(query, key)) < 2:
            return whole_forward(*arguments)
        results = []
        for rows in slices:
            functions = _shifted(score_mod, 3, rows), _shifted_mask(mask, rows)
            results.append(whole_forward(query[:, :, rows], key, value, *functions, *rest))
        outs, *others = zip(*results, strict=True)
        return join(outs, query), *(torch.cat(parts, 2) for parts in others)

    def backward(*arguments: Any) -> Any:
        (query, key, value), by_query = arguments[:3], arguments[3:7]
        score_mod, joint, mask, *rest = arguments[7:]
        if len(slices := _slices(query, key)) < 2:
            return whole_backward(*arguments)
        of_queries: list[Tensor] = []
        totals: list[Any] = []
        for rows in slices:
            some = [None if each is None else each[:, :, rows] for each in by_query]
            functions = [_shifted(each, 3, rows) for each in (score_mod, joint)]
            of_query, of_key, of_value, of_captured = whole_backward(
                query[:, :, rows], key, value, *some, *functions, _shifted_mask(mask, rows), *rest
            )
            of_queries.append(of_query)
            parts = [of_key, of_value, *of_captured]
            totals = list(map(_add, totals or [None] * len(parts), parts))
        sums = [
            None if part is None else total.to(part.dtype)
            for total, part in zip(totals, parts, strict=True)
        ]
        return join(of_queries, query), sums[0], sums[1], tuple(sums[2:])

    for op, kernel in (
        (module.flex_attention, _counted(forward, _FORWARD_BYTES)),
        (module.flex_attention_backward, _counted(backward, _BACKWARD_BYTES)),
    ):
        op.py_kernels[_REFERENCE] = kernel
        op._dispatch_cache.clear()
