"""A shuffling DistributedSampler that gives one order in every epoch."""

import dataclasses
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DistributedSampler

from _devcheck.blame.origin import Site

from .. import native
from ..errors import reporter
from ..patching import Patch


@dataclasses.dataclass
class _Pass:
    order: tuple[int, int]  # the seed and the epoch
    site: Site | None
    steps: int  # of optimizers, before it
    is_repeat: bool
    is_epoch: bool = False  # it came to its end, and was no evaluation


_passes: weakref.WeakKeyDictionary[DistributedSampler, _Pass] = weakref.WeakKeyDictionary()
_steps = 0
_has_model = False


def _count_step(*_: object) -> None:
    global _steps
    if not torch.compiler.is_compiling():
        _steps += 1


def _note_model(*_: object) -> None:
    global _has_model
    if not torch.compiler.is_compiling():
        _has_model = True


def _sampler_of(batches: Any) -> DistributedSampler | None:
    sampler = batches._index_sampler
    sampler = getattr(sampler, "sampler", sampler)
    is_plain = getattr(type(sampler), "__iter__", None) is DistributedSampler.__iter__
    return sampler if is_plain and sampler.shuffle and sampler.total_size > 2 else None


def _report(sampler: DistributedSampler, this: _Pass) -> None:
    active, this.is_repeat = reporter.current(), False
    active.survive(
        ("repeated-epoch", this.site),
        lambda: active.here(
            "repeated-epoch",
            f"a shuffling DistributedSampler repeats epoch {sampler.epoch}, so each rank gets the "
            "same samples in the same order again",
            hint="call sampler.set_epoch(epoch) before each epoch",
        ),
    )


def _before_batch(batches: Any, sampler: DistributedSampler) -> None:
    last, order = _passes.get(sampler), (sampler.seed, sampler.epoch)
    if batches._num_yielded == 0:
        site = native.current_site()
        is_repeat = last is not None and last.is_epoch and last.order == order
        # With no model, only a loop over epochs tells them from two passes for statistics.
        is_repeat = is_repeat and (_has_model or (last is not None and last.site == site))
        _passes[sampler] = _Pass(order, site, _steps, is_repeat)
    elif last is not None:
        is_over = batches._num_yielded >= len(batches)
        # Evaluation, whose order does not matter, has a model and takes no step.
        is_training = _steps > last.steps or (is_over and not (_steps or _has_model))
        last.is_epoch = is_training and batches._num_yielded + 1 >= len(batches)
        if is_training and last.is_repeat and torch.is_grad_enabled():
            _report(sampler, last)


def install() -> None:
    register_optimizer_step_post_hook(_count_step)
    torch.nn.modules.module.register_module_parameter_registration_hook(_note_model)

    @Patch(
        "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", "repeated epochs", order=1
    ).wrap
    def next_batch(original: Any, batches: Any) -> Any:
        __tracebackhide__ = True
        if (sampler := _sampler_of(batches)) is not None:
            _before_batch(batches, sampler)
        return original(batches)
