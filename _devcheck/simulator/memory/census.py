"""--memory-report: telling the native census what each tensor is for, and recording its result."""

import signal
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from _devcheck.blame.keepers import plain_tensors
from _devcheck.findings import memory
from _devcheck.findings.json_format import peak_to_json
from _devcheck.findings.memory import CATEGORIES, Peak, Sample, Share
from _devcheck.support import gpus

from .. import autograd, native
from ..distributed import ownership
from ..errors import reporter
from ..patching import wrap

_MOST_SHARES = 20
_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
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


def _attention_elsewhere() -> dict[int, tuple[str | None, float, float]]:
    """By capability, where another kernel runs, and how much more or less that may take."""
    found = {sm: native.attention_on(sm) for sm in {gpu.sm for gpu in gpus.GPUS.values()}}
    place = reporter.current().explainer.place
    return {sm: (site and str(place(site)), more, less) for sm, (site, more, less) in found.items()}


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
        if (census := native.census(device)) is None:
            continue
        figures = sum(census[0]), census[1]
        if not (only_news and _recorded.get(device) == figures):
            _recorded[device] = figures
            active.ledger.record(
                "memory",
                peak=peak_to_json(_peak(device, census)),
                identity=ownership.identity(device),
                attention=_attention_elsewhere(),
            )


def _note_interruption() -> None:
    if native.was_interrupted():
        reporter.current().doubt_fit(memory.INTERRUPTED)


def _watch_for_interruption() -> None:
    """A program may catch Ctrl-C, or a scheduler's signal, and end as if it were done."""
    reporter.current().collectors.append(_note_interruption)
    for number in _INTERRUPTIONS:
        native.watch_for_interruption(number)

    @wrap(signal, "signal")
    def set_handler(original: Any, number: int, handler: Any) -> Any:
        previous = original(number, handler)
        if number in _INTERRUPTIONS:
            native.watch_for_interruption(number)
        return previous


def install() -> None:
    native.take_census()
    _attention_elsewhere()  # which starts the comparison
    _watch_for_interruption()
    reporter.current().collectors.append(_record)
    autograd.after_backward.append(_label_parameters)
    torch.nn.modules.module.register_module_parameter_registration_hook(_remember)

    @wrap(torch.nn.Module, "__setstate__")
    def copied(original: Any, module: torch.nn.Module, state: Any) -> None:
        original(module, state)
        _remember(module)

    @wrap(torch.nn.Parameter, "__new__")
    def new_parameter(original: Any, *args: Any, **kwargs: Any) -> Any:
        _label([parameter := original(*args, **kwargs)], "parameters")
        return parameter

    @wrap(torch.nn.Module, "_apply")
    def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return original(module, *args, **kwargs)
        finally:
            _remember(module)
            _label(module._parameters.values(), "parameters")
            _label(module._buffers.values(), "other")
