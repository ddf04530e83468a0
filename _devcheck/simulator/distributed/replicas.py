"""What the replicas under DistributedDataParallel must share, and what they must not.

Each rank puts checksums in the session's log. The last to do so compares them, so none waits.
"""

import collections
import contextlib
import dataclasses
import itertools
import weakref
import zlib
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim import optimizer as optimizers
from torch.utils._pytree import tree_leaves

from _devcheck.blame.explainer import describe_tensor
from _devcheck.blame.origin import Origin, Site
from _devcheck.findings.record import Finding
from _devcheck.session import events

from .. import autograd, native, origins, process_life
from ..errors import reporter
from ..patching import Patch
from .backend import backend_of

_BATCHES_COMPARED = 8
_Batch = tuple[int | None, int | None]
_REASON = "comparing the replicas of DistributedDataParallel"


def _checksum(tensor: torch.Tensor) -> int | None:
    """None if its values are not plainly there."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
    if not is_plain or tensor.layout != torch.strided or not (tensor.is_cuda or tensor.is_cpu):
        return None
    if not torch._C._has_storage(tensor) or native.is_made_up(tensor):
        return None
    device = tensor.device if tensor.is_cuda else torch.device("cuda")
    with (
        torch._C._DisableTorchDispatch(),
        native.AccessScope("checksum", device, native.ScopeKind.LOOK) as scope,
    ):
        values = scope.read(tensor.detach()).resolve_conj().resolve_neg()
        return native.checksum(values.contiguous())


def _exchange(key: str, checksums: dict[str, Any]) -> dict[int, dict[str, Any]]:
    """Those of each rank that has given its own so far."""
    ledger = reporter.current().ledger
    ledger.record(events.Checksums(key, dist.get_rank(), checksums))
    return {it.rank: it.values for it in ledger.events_so_far(events.Checksums) if it.key == key}


class _Stepped(NamedTuple):
    """A parameter after a step. It may be freed before that is compared."""

    checksum: int | None
    origin: Origin
    device: str
    description: str
    is_reduced: bool


class _Step(NamedTuple):
    """Its result is compared once more, in case the program evens the replicas out."""

    key: str
    site: Site | None
    backward_site: Site | None
    was_bypassed: bool
    parameters: dict[str, _Stepped]


class _Replica:
    def __init__(self, wrapper: DistributedDataParallel, key: str) -> None:
        self._wrapper, self._key = weakref.ref(wrapper), key
        self._size = wrapper.process_group.size()
        self._reduced = {id(it) for it in wrapper.module.parameters() if it.requires_grad}
        self.may_differ = False  # since the program asked for that
        self._changes_between_steps = False
        self._last_forward: str | None = None  # "sync" or "no_sync"
        self._backward_site: Site | None = None
        self._steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._optimizers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._optimizer_numbers = itertools.count()
        self._unconfirmed: dict[int, _Step] = {}  # by the optimizer's id
        self._batches: list[_Batch] = []
        self._untrained: list[_Batch] = []
        self._forward_site: Site | None = None

    def before_forward(self, wrapper: DistributedDataParallel, inputs: Any) -> None:
        if not torch.is_grad_enabled():
            return
        self._last_forward = "sync" if wrapper.require_backward_grad_sync else "no_sync"
        self.may_differ |= wrapper._join_config.enable
        if wrapper.training and len(self._batches) < _BATCHES_COMPARED:
            self._untrained, self._forward_site = [_batch_checksums(inputs)], native.current_site()

    def after_backward(self) -> None:
        self._backward_site = native.current_site()
        if self._untrained:
            self._batches.append(self._untrained.pop())
            self._compare_batches()

    def _compare_batches(self) -> None:
        wholes, samples = map(list, zip(*self._batches, strict=True))
        if len(set(samples)) < 2 or None in wholes:
            return
        ranks = _exchange(f"{self._key} batches {len(wholes)}", {"batches": wholes})
        if len(ranks) == self._size and all(it["batches"] == wholes for it in ranks.values()):
            active = reporter.current()
            finding = Finding.of(
                "same-samples",
                f"all {self._size} ranks give the model the same batches",
                location=active.explainer.place(self._forward_site),
                hint="give each rank its own share, with a DistributedSampler or a seed that "
                "includes the rank",
            )
            self._batches += [self._batches[0]] * _BATCHES_COMPARED
            active.survive(("same-samples", self._forward_site), lambda: finding)

    def _parameters(self) -> dict[str, torch.Tensor]:
        wrapper = self._wrapper()
        if wrapper is None or self.may_differ:
            return {}
        named = wrapper.module.named_parameters()
        return {name: it for name, it in named if name not in wrapper.parameters_to_ignore}

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        number = self._steps[optimizer] = self._steps.get(optimizer, 0) + 1
        held = {id(it) for group in optimizer.param_groups for it in group["params"]}
        # Checksums of every step would double a run's work.
        parameters = self._parameters() if number.bit_count() == 1 else {}
        stepped = {name: it for name, it in parameters.items() if id(it) in held}
        self.may_differ |= self._last_forward == "no_sync" and bool(stepped or not parameters)
        if stepped:
            if optimizer not in self._optimizers:
                self._optimizers[optimizer] = next(self._optimizer_numbers)
            self._unconfirmed[id(optimizer)] = _Step(
                f"{self._key} {self._optimizers[optimizer]} {number}",
                native.current_site(),
                self._backward_site,
                self._last_forward is None,
                {name: self._describe(it) for name, it in stepped.items()},
            )
            _awaiting.add(self)

    def _describe(self, parameter: torch.Tensor) -> _Stepped:
        return _Stepped(
            _checksum(parameter),
            origins.origin_of(parameter)._replace(root=None),
            str(parameter.device),
            describe_tensor(parameter),
            id(parameter) in self._reduced,
        )

    def confirm(self, optimizer: int | None = None) -> None:
        """For the optimizer of that id, or for all."""
        for number in list(self._unconfirmed) if optimizer is None else [optimizer]:
            if (step := self._unconfirmed.pop(number, None)) and not self.may_differ:
                self._compare_parameters(step)
        if not self._unconfirmed:
            _awaiting.discard(self)

    def _compare_parameters(self, step: _Step) -> None:
        now, mine = self._parameters(), {}
        for name, then in step.parameters.items():
            # A model that is gone is taken to have stayed as it was, unless it never does.
            presumed = None if self._changes_between_steps else then.checksum
            mine[name] = [then.checksum, _checksum(now[name]) if name in now else presumed]
        self._changes_between_steps |= any(first != second for first, second in mine.values())
        for theirs in _exchange(step.key, mine).values():
            for name in (name for name in mine if name in theirs):
                pairs = zip(mine[name], theirs[name], strict=True)
                if all(None not in pair and pair[0] != pair[1] for pair in pairs):
                    self.may_differ = True  # one report is enough
                    return _report_drift(step, name)


def _report_drift(step: _Step, name: str) -> None:
    active, parameter = reporter.current(), step.parameters[name]
    if not parameter.is_reduced:
        hint = "DDP reduces only what was trainable when it was built; wrap the model last"
    elif step.was_bypassed:
        hint = "call the wrapper, and not its .module, or the gradients are never reduced"
    else:
        hint = "change parameters and gradients in the same way on every rank"
    culprit = active.explainer.culprit_at(parameter.origin, parameter.device, parameter.description)
    finding = Finding.of(
        "replica-drift",
        "the ranks' copies of a parameter differ after this step",
        location=active.explainer.place(step.site),
        hint=hint,
        culprit=dataclasses.replace(culprit, name=name),
        related=active.explainer.related([("the backward pass", step.backward_site)]),
    )
    active.survive(("replica-drift", step.site), lambda: finding)


def _batch_checksums(inputs: Any) -> _Batch:
    """Of all of the inputs, and of those that are not counters. None if it cannot tell."""
    whole, samples = [], []
    for leaf in tree_leaves(inputs):
        if isinstance(leaf, torch.Tensor) and (checksum := _checksum(leaf)) is not None:
            whole.append(checksum)
            samples += [checksum] * (leaf.dim() > 0)
        elif leaf is None or type(leaf) in (bool, int, float, str):
            whole.append(zlib.crc32(ascii(leaf).encode()))
        else:
            return None, None
    return hash(tuple(whole)), hash(tuple(samples))


_replicas: weakref.WeakKeyDictionary[Any, _Replica] = weakref.WeakKeyDictionary()
_awaiting: set[_Replica] = set()  # those with a step to confirm
_built = collections.Counter[str]()  # wrappers, by their group


def _running() -> list[_Replica]:
    is_on = not torch.compiler.is_compiling() and _replicas and dist.is_initialized()
    return (
        list(_replicas.values()) if is_on and not torch.cuda.is_current_stream_capturing() else []
    )


def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    for replica in _running():
        replica.confirm(id(optimizer))


def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    for replica in _running():
        replica.after_step(optimizer)


def _after_backward() -> None:
    for replica in _running():
        replica.after_backward()


def _confirm_all() -> None:
    for replica in list(_awaiting) if dist.is_initialized() else ():
        replica.confirm()


def _watch(wrapper: DistributedDataParallel) -> None:
    group = wrapper.process_group
    if wrapper.device_type != "cuda" or "nccl" not in dist.get_backend_config(group):
        return
    if not _built:
        optimizers.register_optimizer_step_pre_hook(_before_step)
        optimizers.register_optimizer_step_post_hook(_after_step)
    name = backend_of(group).group.name
    _built[name] += 1
    _replicas[wrapper] = _Replica(wrapper, f"{name} {_built[name]}")


def install() -> None:
    wrapper = "torch.nn.parallel.distributed:DistributedDataParallel"
    autograd.after_backward.append(_after_backward)
    reporter.current().collectors.append(_confirm_all)
    process_life.after_fork.extend([_replicas.clear, _awaiting.clear])

    @Patch(f"{wrapper}.__init__", _REASON).wrap
    def build(original: Any, self: DistributedDataParallel, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(self, *args, **kwargs)
        with contextlib.suppress(ValueError):  # a group that torch.distributed did not make
            _watch(self)

    @Patch(f"{wrapper}._pre_forward", _REASON).wrap
    def pre_forward(original: Any, self: DistributedDataParallel, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if _running() and self in _replicas:
            _replicas[self].before_forward(self, (args, kwargs))
        return original(self, *args, **kwargs)

    @Patch(f"{wrapper}.register_comm_hook", _REASON).wrap
    def register(original: Any, self: DistributedDataParallel, state: Any, hook: Any) -> None:
        __tracebackhide__ = True
        original(self, state, hook)
        # Any other hook may be local SGD, or a gossip of the program's own.
        if self in _replicas and not str(hook.__module__).endswith("default_hooks"):
            _replicas[self].may_differ = True

    @Patch(
        "torch.distributed.distributed_c10d:destroy_process_group",
        _REASON,
        also_in="torch.distributed",
        order=1,
    ).wrap
    def destroy(original: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        _confirm_all()
        original(*args, **kwargs)
