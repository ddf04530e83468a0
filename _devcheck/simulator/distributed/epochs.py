"""A shuffling DistributedSampler that gives one order in every epoch."""

import dataclasses
import weakref
from typing import Any

import torch
from torch.utils.data import DistributedSampler

from _devcheck.blame.origin import Site

from .. import autograd, native, origins
from ..errors import reporter
from ..patching import Patch


@dataclasses.dataclass
class _Pass:
    order: tuple[int, int]  # the seed and the epoch
    site: Site | None
    backward_passes: int  # before it
    is_repeat: bool
    is_epoch: bool = False  # it came to its end, and was no evaluation


_passes: weakref.WeakKeyDictionary[DistributedSampler, _Pass] = weakref.WeakKeyDictionary()
_backward_passes = 0


def _count_backward() -> None:
    global _backward_passes
    _backward_passes += 1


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
        is_repeat = last is not None and last.is_epoch and last.order == order
        _passes[sampler] = _Pass(order, native.current_site(), _backward_passes, is_repeat)
    elif last is not None:
        is_over = batches._num_yielded >= len(batches)
        # Evaluation, whose order does not matter, runs a model and no backward pass.
        has_no_model = is_over and not (_backward_passes or origins.has_moved_a_module())
        is_training = _backward_passes > last.backward_passes or has_no_model
        last.is_epoch = is_training and batches._num_yielded + 1 >= len(batches)
        if is_training and last.is_repeat and torch.is_grad_enabled():
            _report(sampler, last)


def install() -> None:
    autograd.after_backward.append(_count_backward)

    @Patch(
        "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", "repeated epochs", order=1
    ).wrap
    def next_batch(original: Any, batches: Any) -> Any:
        __tracebackhide__ = True
        if (sampler := _sampler_of(batches)) is not None:
            _before_batch(batches, sampler)
        return original(batches)
