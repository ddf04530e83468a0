"""What is called: PyTorch's own test databases, and examples of ours for what they leave out."""

import dataclasses
import functools
import itertools
import random
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from . import examples

SAMPLES_PER_ENTRY = 6
DEVICE = "<the device>"  # stands for it among a sample's arguments


@dataclasses.dataclass
class Sample:
    """A call on CPU tensors. Those of dtype `base` are the ones that take each dtype in turn."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    base: torch.dtype = torch.float32
    in_place: Callable[..., Any] | None = None
    takes_out: bool = False


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    # For a dtype, samples in that dtype; none if the entry has no recipe for it.
    samples: Callable[[torch.dtype], Iterable[Sample]]
    is_differentiable: bool = True
    is_thinned: bool = True

    def is_held_out(self, index: int) -> bool:
        """Whole samples are held out, in every dtype and variant; never an entry's first."""
        return index > 0 and (zlib.crc32(self.name.encode()) + index) % 3 == 0

    def chosen(self, dtype: torch.dtype) -> list[Sample]:
        """A few samples that differ in their options, or else in their ranks and sizes."""
        torch.manual_seed(0)
        random.seed(0)
        found = list(itertools.islice(self.samples(dtype), 400 if self.is_thinned else None))
        if not self.is_thinned:
            return found
        found.sort(key=_is_degenerate)
        picked: dict[int, Sample] = {}
        for describe, room in [(_options, 4), (_ranks, SAMPLES_PER_ENTRY)]:
            seen = set(map(describe, picked.values()))
            for sample in found if describe is _options else reversed(found):
                is_new_mode = _words(sample) not in map(_words, picked.values())
                if describe(sample) not in seen and (len(picked) < room or is_new_mode):
                    seen.add(describe(sample))
                    picked[id(sample)] = sample
        return list(picked.values())


def _leaves(sample: Sample) -> list[Any]:
    return tree_leaves((sample.args, sample.kwargs))


def _is_degenerate(sample: Sample) -> bool:
    return any(isinstance(each, torch.Tensor) and each.numel() <= 1 for each in _leaves(sample)[:1])


def _words(sample: Sample) -> str:
    return str([each for each in _leaves(sample) if isinstance(each, str)])


def _options(sample: Sample) -> str:
    def describe(leaf: Any) -> str:
        if isinstance(leaf, torch.nn.Module):
            return f"{leaf.training} {len(leaf.state_dict())}"
        return str(leaf) if isinstance(leaf, str | bool | None) else type(leaf).__name__

    return str(sorted({*map(describe, _leaves(sample)), *sample.kwargs}))


def _ranks(sample: Sample) -> str:
    tensors = [each for each in _leaves(sample) if isinstance(each, torch.Tensor)]
    return str([(each.dim(), min(each.numel(), 2)) for each in tensors]) + _options(sample)


def _op_samples(op: Any, dtype: torch.dtype) -> Iterator[Sample]:
    if dtype in op.supported_dtypes("cpu") | op.supported_dtypes("cuda"):
        for each in op.sample_inputs_func(op, "cpu", dtype, False):
            kwargs = {k: DEVICE if k == "device" and v else v for k, v in each.kwargs.items()}
            in_place = None if each.broadcasts_input else op.inplace_variant
            yield Sample(op, (each.input, *each.args), kwargs, dtype, in_place, op.supports_out)


def _foreach_samples(op: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for each in op.sample_inputs_func(op, "cpu", dtype, False, num_input_tensors=[2]):
        kwargs = {key: value for key, value in each.kwargs.items() if key != "disable_fastpath"}
        function = op.method_variant or op.inplace_variant
        yield Sample(function, (each.input, *each.args), kwargs, dtype, op.inplace_variant)


def _forward(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


def _module_samples(info: Any, dtype: torch.dtype) -> Iterator[Sample]:
    for training in (True, False) if dtype == torch.float32 else ():
        options = {"device": "cpu", "dtype": dtype, "requires_grad": False, "training": training}
        for each in info.module_inputs_func(info, **options):
            if each.forward_input is not None:
                made = each.constructor_input
                module = info.module_cls(*made.args, **made.kwargs).train(training)
                args, kwargs = (module, *each.forward_input.args), each.forward_input.kwargs
                if info.is_lazy:
                    _forward(*args, **kwargs)
                yield Sample(_forward, args, kwargs)


def _step_twice(kind: type, options: dict[str, Any], values: list[Any], grads: list[Any]) -> Any:
    for value, grad in zip(values, grads, strict=True):
        value.grad = grad
    optimizer = kind(values, **options)
    for _ in range(2):
        optimizer.step(lambda: 1.0)
    return values, [list(state.values()) for state in optimizer.state.values()]


def _optimizer_samples(info: Any, flag: str, dtype: torch.dtype) -> Iterator[Sample]:
    for each in info.optim_inputs_func(device="cpu") if dtype == torch.float32 else ():
        options = {**each.kwargs, **dict.fromkeys(info.supported_impls, False), flag: True}
        options = {
            key: value for key, value in options.items() if key not in ("loop", "differentiable")
        }
        values, grads = ([torch.rand(2, 3), torch.rand(4, 4)] for _ in range(2))
        if info.only_supports_sparse_grads:
            grads = [grad.to_sparse() for grad in grads]
        yield Sample(functools.partial(_step_twice, info.optim_cls, options), (values, grads), {})


def _example_samples(make: Callable[[], Iterable[Any]], dtype: torch.dtype) -> Iterator[Sample]:
    for function, args, kwargs in make() if dtype == torch.float32 else ():
        kwargs = {key: DEVICE if key == "device" else value for key, value in kwargs.items()}
        yield Sample(function, args, kwargs)


def entries() -> dict[str, Entry]:
    # The databases ask about the GPU as they load, after which this process could not fork.
    with mock.patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0):
        from torch.testing._internal import common_methods_invocations as invocations
        from torch.testing._internal.common_modules import module_db
        from torch.testing._internal.common_optimizers import optim_db
    bind = functools.partial
    found = [
        Entry(f"op:{op.full_name}", bind(_op_samples, op), op.supports_autograd)
        for op in invocations.op_db
        if "jiterator" not in op.name  # whose kernels are the caller's own CUDA source
    ]
    for name, ops in vars(invocations).items():
        if name.startswith("foreach_") and name.endswith("_op_db"):
            found += [Entry(f"foreach:{op.name}", bind(_foreach_samples, op)) for op in ops]
    found += [Entry(f"module:{info.name}", bind(_module_samples, info)) for info in module_db]
    found += [
        Entry(f"optim:{info.name}.{flag}", bind(_optimizer_samples, info, flag), False, False)
        for info in optim_db
        for flag in ("loop", *info.supported_impls)
        if flag != "differentiable"
    ]
    found += [
        Entry(f"aten:{name}", bind(_example_samples, make), is_thinned=False)
        for name, make in examples.all_of_them().items()
    ]
    return {entry.name: entry for entry in found}
