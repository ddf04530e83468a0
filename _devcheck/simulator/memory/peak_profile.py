"""--memory-report: labelling what each tensor is for, and recording the peak."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from _devcheck.blame.retainers import plain_tensors
from _devcheck.findings import memory
from _devcheck.findings.json_format import host_peak_to_json, peak_to_json
from _devcheck.findings.memory import CATEGORIES, HostPeak, ModuleShare, Peak, Sample, Share
from _devcheck.session import events
from _devcheck.support import gpus, nodes

from .. import autograd, native, process_life
from ..distributed import nccl_memory, ownership
from ..errors import reporter
from ..patching import Patch
from . import modules

_MOST_SHARES = 20
_HOST = -1
_recorded: dict[int, tuple[int, int]] = {}  # the two figures of each device, and the host's
_ranks: list[int] = []  # which outlasts the process group


def _label(tensors: Iterable[Any], category: str, module: int = 0) -> None:
    for tensor in tensors:
        for part in plain_tensors(tensor) if isinstance(tensor, torch.Tensor) else ():
            native.set_category(part, CATEGORIES.index(category), module)


def _label_parameters() -> None:
    with torch._C.DisableTorchFunction():
        for module, each in modules.parameters():
            _label([each], "parameters", module)
            _label([each.grad] if each.is_leaf else [], "gradients", module)


def after_step(optimizer: torch.optim.Optimizer) -> None:
    owners = {id(each): module for module, each in modules.parameters()}
    with torch._C.DisableTorchFunction():
        for each in (each for group in optimizer.param_groups for each in group["params"]):
            _label([each], "parameters", owners.get(id(each), 0))
            _label([each.grad], "gradients", owners.get(id(each), 0))
        for key, state in list(optimizer.state.items()):
            _label(tree_leaves(state), "optimizer state", owners.get(id(key), 0))
    _record(only_news=True)  # in case another rank's failure gets this one killed


def _attention_elsewhere() -> dict[str, tuple[str | None, float, float]]:
    """By capability, where another kernel runs, and how much more or less that may take."""
    found = {sm: native.attention_on(sm) for sm in {gpu.sm for gpu in gpus.GPUS.values()}}
    place = reporter.current().explainer.place
    return {
        str(sm): (site and str(place(site)), more, less) for sm, (site, more, less) in found.items()
    }


def _by_module(sizes: dict[int, list[int]]) -> tuple[ModuleShare, ...]:
    shares = (
        ModuleShare(name, copies, tuple(map(sum, zip(*(sizes[it] for it in numbers), strict=True))))
        for name, copies, numbers in modules.folded(sizes)
    )
    return tuple(sorted(shares, key=lambda share: -sum(share.by_category))[: 2 * _MOST_SHARES])


def _peak(device: int, profile: Any) -> Peak:
    active, (by_category, reserved, site, shares, samples, by_module) = reporter.current(), profile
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
        verdicts=(),  # which session/fit.py gives, once it knows the whole run
        timeline=tuple(Sample(time, held, tuple(sizes)) for time, held, sizes in samples),
        modules=_by_module(by_module),
        nccl=nccl_memory.most_by_device[device],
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
        if (profile := native.peak_profile(device)) is None:
            continue
        figures = sum(profile[0]), profile[1]
        if not (only_news and _recorded.get(device) == figures):
            _recorded[device] = figures
            peak = peak_to_json(_peak(device, profile))
            identity, attention = ownership.identity(device), _attention_elsewhere()
            active.ledger.record(events.MemoryPeaked(peak, identity, attention))
    pageable, pinned, site = native.host_peak()
    if not (only_news and _recorded.get(_HOST) == (pageable, pinned)):
        _recorded[_HOST] = pageable, pinned
        host = HostPeak(
            _ranks[0] if _ranks else None, pageable, pinned, active.explainer.place(site)
        )
        active.ledger.record(events.HostPeaked(host_peak_to_json(host), nodes.own_node()))


def _note_interruption() -> None:
    if native.was_interrupted():
        reporter.current().doubt_fit(memory.INTERRUPTED)


def install() -> None:
    native.start_profiling()
    _attention_elsewhere()  # which starts the comparison
    process_life.watch_for_interruption()
    reporter.current().collectors += [_note_interruption, _record]
    autograd.after_backward.append(_label_parameters)
    reason = "counting parameters as such"

    @Patch("torch.nn:Parameter.__new__", reason, order=1).wrap  # of what --shapes-only has made
    def new_parameter(original: Any, *args: Any, **kwargs: Any) -> Any:
        parameter = original(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            _label([parameter], "parameters")
        return parameter

    @Patch("torch.nn:Module._apply", reason).wrap
    def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return original(module, *args, **kwargs)
        finally:
            with torch._C.DisableTorchFunction():
                _label(module._parameters.values(), "parameters", modules.number_of(module))
                _label(module._buffers.values(), "other", modules.number_of(module))
