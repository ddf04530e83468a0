"""--memory-report: labelling what each tensor is for, and recording the peak."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from _devcheck.blame.retainers import plain_tensors
from _devcheck.findings import memory
from _devcheck.findings.json_format import peak_to_json
from _devcheck.findings.memory import CATEGORIES, Peak, Sample, Share
from _devcheck.session import events
from _devcheck.support import gpus

from .. import autograd, native, process_life
from ..distributed import ownership
from ..errors import reporter
from ..patching import Patch

_MOST_SHARES = 20
# By id, since a module's class may define equality. A weak reference to a parameter would make
# swap_tensors refuse it.
_modules: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
_recorded: dict[int, tuple[int, int]] = {}  # by device: allocated and reserved
_ranks: list[int] = []  # which outlasts the process group


def _label(tensors: Iterable[Any], category: str) -> None:
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            for part in plain_tensors(tensor) if isinstance(tensor, torch.Tensor) else ():
                native.set_category(part, CATEGORIES.index(category))


def _remember(module: torch.nn.Module, *_: object) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _modules[id(module)] = module


def _label_parameters() -> None:
    tables = (vars(module).get("_parameters", {}) for module in list(_modules.values()))
    parameters = [each for table in tables for each in list(table.values()) if each is not None]
    _label(parameters, "parameters")
    with torch._C.DisableTorchFunction():
        _label((each.grad for each in parameters if each.is_leaf), "gradients")


def after_step(optimizer: torch.optim.Optimizer) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    _label(parameters, "parameters")
    _label((each.grad for each in parameters), "gradients")
    _label(tree_leaves(list(optimizer.state.values())), "optimizer state")
    _record(only_news=True)  # in case another rank's failure gets this one killed


def _attention_elsewhere() -> dict[str, tuple[str | None, float, float]]:
    """By capability, where another kernel runs, and how much more or less that may take."""
    found = {sm: native.attention_on(sm) for sm in {gpu.sm for gpu in gpus.GPUS.values()}}
    place = reporter.current().explainer.place
    return {
        str(sm): (site and str(place(site)), more, less) for sm, (site, more, less) in found.items()
    }


def _peak(device: int, profile: Any) -> Peak:
    active, (by_category, reserved, site, shares, samples) = reporter.current(), profile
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


def _note_interruption() -> None:
    if native.was_interrupted():
        reporter.current().doubt_fit(memory.INTERRUPTED)


def install() -> None:
    native.start_profiling()
    _attention_elsewhere()  # which starts the comparison
    process_life.watch_for_interruption()
    reporter.current().collectors += [_note_interruption, _record]
    autograd.after_backward.append(_label_parameters)
    torch.nn.modules.module.register_module_parameter_registration_hook(_remember)
    reason = "counting parameters as such"

    @Patch("torch.nn:Module.__setstate__", reason).wrap
    def copied(original: Any, module: torch.nn.Module, state: Any) -> None:
        original(module, state)
        _remember(module)

    @Patch("torch.nn:Parameter.__new__", reason, order=1).wrap  # of what --shapes-only has made
    def new_parameter(original: Any, *args: Any, **kwargs: Any) -> Any:
        _label([parameter := original(*args, **kwargs)], "parameters")
        return parameter

    @Patch("torch.nn:Module._apply", reason).wrap
    def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return original(module, *args, **kwargs)
        finally:
            _remember(module)
            _label(module._parameters.values(), "parameters")
            _label(module._buffers.values(), "other")
