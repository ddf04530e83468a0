"""The table of what each kind of call costs. The native side knows an entry by its number."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from _devcheck.support.gpus import Gpu
from _devcheck.timing import calls, cost
from _devcheck.timing.cost import Engine
from _devcheck.timing.work import Call, Work

from .. import native
from ..errors import reporter

# The host's seconds for the dispatcher, autograd and a launch, and then for each further kernel.
_CALL, _LIBRARY_CALL, _FURTHER_KERNEL = 7e-6, 15e-6, 3e-6


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    kernels: Sequence[Work] = ()
    call: Call | None = None  # for the fit
    on_other_gpu: Callable[[Gpu], float] | None = None  # for a collective

    def seconds_on(self, gpu: Gpu) -> float:
        if self.on_other_gpu:
            return self.on_other_gpu(gpu)
        return sum(cost.predict(each, gpu)[0] for each in self.kernels)


table = [Entry("wait")]
_lock = threading.Lock()


def enter(entry: Entry, engine: Engine, seconds: float, host_seconds: float) -> native.Cost:
    holds_host = any(each.kind.startswith("pageable") for each in entry.kernels)
    with _lock:
        table.append(entry)
        return native.Cost(len(table) - 1, engine, seconds, host_seconds, holds_host)


def of_kernels(name: str, kernels: Sequence[Work], call: Call | None = None) -> native.Cost:
    times = [cost.predict(each, reporter.current().settings.profile) for each in kernels]
    first = _LIBRARY_CALL if any(each.precision for each in kernels) else _CALL
    host = first + _FURTHER_KERNEL * (len(kernels) - 1) if kernels else 0
    engine = max(times, default=(0, Engine.MEMORY))[1]
    return enter(Entry(name, kernels, call), engine, sum(seconds for seconds, _ in times), host)


@functools.lru_cache(maxsize=1 << 14)
def of_kernel(name: str, work: Work) -> native.Cost:
    return of_kernels(name, [work])


def has_tf32() -> tuple[bool, bool]:
    """In products, and in convolutions."""
    precision = torch._C._get_fp32_precision_getter
    return precision("cuda", "matmul") == "tf32", precision("cuda", "conv") == "tf32"


def of_call(op: str, arguments: dict[str, Any], results: list[Any]) -> native.Cost:
    call = Call(op, arguments, results, *has_tf32())
    return of_kernels(op.partition(".")[0], calls.kernels_of(call), call)
