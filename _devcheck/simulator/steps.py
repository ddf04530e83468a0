"""Following a program's steps, and telling those who count them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from _devcheck.session.settings import Settings

from . import autograd, native, step_limit
from .memory import census
from .patching import assign, wrap

Optimizer = torch.optim.Optimizer


def _watched(step: Callable[..., Any], limit: step_limit.Limit | None, takes_census: bool) -> Any:
    @functools.wraps(step)
    def watched(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        is_nested = native.set_in_optimizer(True)
        try:
            if limit:
                limit.before_step(optimizer, not is_nested)
            result = step(optimizer, *args, **kwargs)
        finally:
            native.set_in_optimizer(is_nested)
            if takes_census:
                census.after_step(optimizer)
        if limit and not is_nested:
            limit.after_outermost_step()
        return result

    return watched


def install(settings: Settings) -> None:
    autograd.after_backward.append(native.next_step)

    @wrap(_BaseDataLoaderIter, "__next__")
    def next_batch(original: Any, batches: Any) -> Any:
        __tracebackhide__ = True
        native.next_step()
        return original(batches)

    limit = step_limit.install(settings.steps) if settings.steps else None
    if limit or settings.reports_memory:
        hook = Optimizer.profile_hook_step
        assign(
            Optimizer,
            profile_hook_step=staticmethod(
                lambda step: _watched(hook(step), limit, settings.reports_memory)
            ),
        )
