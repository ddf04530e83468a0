"""Following a program's steps, and telling those who count them."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from _devcheck.session.settings import Settings

from . import autograd, native, step_limit
from .memory import peak_profile
from .patching import Patch
from .timing import report

Optimizer = torch.optim.Optimizer


def _watched(step: Callable[..., Any], limit: step_limit.Limit | None, settings: Settings) -> Any:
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
            if settings.reports_memory:
                peak_profile.after_step(optimizer)
        if settings.reports_time and not is_nested:
            report.steps.after_step(optimizer)
        if limit and not is_nested:
            limit.after_outermost_step()
        return result

    return watched


def install(settings: Settings) -> None:
    autograd.after_backward.append(native.next_step)

    @Patch(
        "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", "telling a loop's steps apart"
    ).wrap
    def next_batch(original: Any, batches: Any) -> Any:
        __tracebackhide__ = True
        native.next_step()
        was_loading = native.set_loading_data(True)
        try:
            return original(batches)
        finally:
            native.set_loading_data(was_loading)

    limit = step_limit.install(settings.steps) if settings.steps else None
    if limit or settings.reports_memory or settings.reports_time:

        @Patch(
            "torch.optim:Optimizer.profile_hook_step", "--steps, and a step's memory and time"
        ).wrap
        def hook_step(original: Any, step: Callable[..., Any]) -> Any:
            return _watched(original(step), limit, settings)
