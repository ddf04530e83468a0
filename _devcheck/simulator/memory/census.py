"""--memory-report: telling the native census what each tensor is for, and recording its result."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from _devcheck.blame.keepers import plain_tensors
from _devcheck.findings import memory
from _devcheck.findings.json_format import peak_to_json
from _devcheck.findings.memory import CATEGORIES, Peak, Sample, Share
from _devcheck.support import gpus

from .. import autograd, native
from ..errors import reporter
from ..patching import wrap

_MOST_SHARES = 20
# By id, since tensors compare by value.
_parameters: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
_recorded: dict[int, tuple[int, int]] = {}  # by device: allocated and reserved
_ranks: list[int] = []  # which outlasts the process group


def _label(tensors: Iterable[Any], category: str) -> None:
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            for part in plain_tensors(tensor) if isinstance(tensor, torch.Tensor) else ():
                native.set_category(part, CATEGORIES.index(category))


def _adopt(parameters: Iterable[torch.Tensor | None]) -> None:
    found = {id(each): each for each in parameters if each is not None}
    _parameters.update(found)
    _label(found.values(), "parameters")


def _label_parameters() -> None:
    parameters = [
        each for reference in _parameters.valuerefs() if (each := reference()) is not None
    ]
    _label(parameters, "parameters")
    with torch._C.DisableTorchFunction():
        _label((each.grad for each in parameters if each.is_leaf), "gradients")


def after_step(optimizer: torch.optim.Optimizer) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    _adopt(parameters)
    _label((each.grad for each in parameters), "gradients")
    _label(tree_leaves(list(optimizer.state.values())), "optimizer state")
    _record(only_news=True)  # in case another rank's failure gets this one killed


def _verdicts(allocated: int, reserved: int) -> Iterator[tuple[str, str]]:
    chosen = gpus.find(reporter.current().settings.gpu)
    for gpu in {**gpus.GPUS, chosen.label: chosen}.values():
        if reserved <= gpu.capacity:
            yield gpu.label, memory.FITS
        else:  # a smaller GPU would empty its cache, which may be enough
            yield gpu.label, memory.TIGHT if allocated <= gpu.capacity else memory.TOO_SMALL


def _peak(device: int, census: Any) -> Peak:
    active, (by_category, reserved, site, shares, samples) = reporter.current(), census
    place = active.explainer.place
    return Peak(
        device=f"cuda:{device}",
        rank=_ranks[0] if _ranks else None,
        gpu=active.settings.gpu,
        reserved=reserved,
        by_category=tuple(by_category),
        location=place(site),
        shares=tuple(
            Share(place(made), CATEGORIES[category], size, count)
            for made, category, size, count in sorted(shares, key=lambda it: -it[2])[:_MOST_SHARES]
        ),
        verdicts=tuple(_verdicts(sum(by_category), reserved)),
        timeline=tuple(Sample(time, held, tuple(sizes)) for time, held, sizes in samples),
    )


def _record(only_news: bool = False) -> None:
    active = reporter.current()
    if not active.has_started_cuda:  # as in a forked child, whose figures are its parent's
        return
    if (rank := active.ledger.rank()) is not None:
        _ranks[:] = [rank]
    if not only_news:
        _label_parameters()
    for device in range(len(native.visible_devices())):
        if (census := native.census(device)) is None:
            continue
        figures = sum(census[0]), census[1]
        if not (only_news and _recorded.get(device) == figures):
            _recorded[device] = figures
            active.ledger.record("memory", peak=peak_to_json(_peak(device, census)))


def install() -> None:
    native.take_census()
    reporter.current().collectors.append(_record)
    autograd.after_backward.append(_label_parameters)

    @wrap(torch.nn.Parameter, "__new__")
    def new_parameter(original: Any, *args: Any, **kwargs: Any) -> Any:
        _adopt([parameter := original(*args, **kwargs)])
        return parameter

    @wrap(torch.nn.Module, "_apply")
    def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return original(module, *args, **kwargs)
        finally:
            _adopt(module._parameters.values())
            _label(module._buffers.values(), "other")
