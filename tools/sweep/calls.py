"""How each sample is varied: dtypes and their mixes, backward, memory formats and modes."""

import contextlib
import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from .samples import DEVICE, Entry, Sample

# Not the current one, so that a result on that one shows. A machine with one GPU sets it to 0.
GPU = torch.device("cuda", int(os.environ.get("DEVCHECK_SWEEP_DEVICE", "1")))

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
_FLOAT8 = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]
_INTEGERS = ["uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"]
# Each family's samples are made in one dtype and converted. No index is ever an int16.
_FAMILIES = {
    F32: [F16, BF16, F32, F64, *(getattr(torch, f"float8_{name}") for name in _FLOAT8)],
    torch.int16: [getattr(torch, name) for name in _INTEGERS],
    torch.bool: [torch.bool],
    torch.complex64: [torch.complex32, torch.complex64, torch.complex128],
}
_COMMON = {F16, BF16, F32, F64, torch.complex64, torch.int32, torch.int64, torch.uint8, torch.bool}


@dataclasses.dataclass(frozen=True)
class Call:
    entry: Entry
    index: int
    sample: Sample
    dtypes: tuple[torch.dtype, ...]  # for the sample's arguments in turn; the last repeats
    # Of: backward, in-place, out, channels-last, int32-indices, autocast-DTYPE, deterministic
    variants: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        dtypes = ",".join(str(each).removeprefix("torch.") for each in self.dtypes)
        return " ".join([self.entry.name, str(self.index), dtypes, *self.variants])

    @property
    def is_held_out(self) -> bool:
        return self.entry.is_held_out(self.index)

    @property
    def group(self) -> str:
        """Once a call has ended its process, the entry's other calls of this group are left out."""
        return self.name

    def _convert(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if tensor.dtype == torch.int64 and "int32-indices" in self.variants:
            return tensor.int()
        if tensor.dtype != self.sample.base:
            return tensor
        is_exact = not (dtype.is_floating_point or dtype.is_complex)
        if is_exact and dtype != torch.bool and tensor.layout == torch.strided:
            # No zeros, at which only the CPU's integer division raises.
            tensor = tensor.abs().double().clamp(1, 100)
        return tensor.to(dtype)

    def _place(self, tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Only plain copies, which work under the referee too."""
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if tensor.is_nested:
            buffer = self._convert(tensor.values(), dtype).to(device)
            layout = tensor._nested_tensor_size(), tensor._nested_tensor_strides()
            placed = torch._nested_view_from_buffer(
                buffer, *layout, tensor._nested_tensor_storage_offsets()
            )
        elif tensor.layout != torch.strided:
            placed = self._convert(tensor, dtype).to(device, copy=True)
        else:
            if "channels-last" in self.variants and tensor.dim() in (4, 5):
                order = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
                tensor = tensor.contiguous(memory_format=order)
            whole = tensor.as_strided(
                [tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0
            )
            placed = self._convert(whole, dtype).to(device, copy=True)
            placed = placed.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        is_inexact = placed.is_floating_point() or placed.is_complex()
        return placed.detach().requires_grad_("backward" in self.variants and is_inexact)

    def arguments(self, device: torch.device = GPU) -> tuple[Any, Any]:
        dtypes = itertools.chain(self.dtypes, itertools.repeat(self.dtypes[-1]))

        def place(argument: Any) -> Any:
            dtype = next(dtypes) if _is_varied(argument, self.sample) else self.dtypes[0]
            return tree_map(lambda leaf: place_leaf(leaf, dtype), argument)

        def place_leaf(leaf: Any, dtype: torch.dtype) -> Any:
            if isinstance(leaf, torch.nn.Module):
                return copy.deepcopy(leaf)._apply(lambda each: self._place(each, dtype, device))
            if isinstance(leaf, Tensor):
                return self._place(leaf, dtype, device)
            return dtype if leaf is self.sample.base else device if leaf is DEVICE else leaf

        args = [place(each) for each in self.sample.args]
        return args, {name: place(each) for name, each in self.sample.kwargs.items()}

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        torch.use_deterministic_algorithms("deterministic" in self.variants)
        cast = [each.removeprefix("autocast-") for each in self.variants if "autocast" in each]
        try:
            with (
                torch.autocast("cuda", getattr(torch, cast[0]))
                if cast
                else contextlib.nullcontext()
            ):
                yield
        finally:
            torch.use_deterministic_algorithms(False)

    def prepare(self, args: Any, kwargs: Any) -> Callable[[], Any]:
        """Do all that is not under test, and return the rest. Raises if there is no such call."""
        function = self.sample.in_place if "in-place" in self.variants else self.sample.function
        assert function is not None

        def forward() -> Any:
            with self.modes():
                return function(*args, **kwargs)

        if "out" in self.variants:
            result = forward()
            outs = tuple(each.new_empty(0) for each in tensors_in(result))
            kwargs["out"] = outs[0] if isinstance(result, Tensor) else outs
        if "backward" not in self.variants:
            return forward
        outputs = [each for each in tensors_in(forward()) if each.requires_grad]
        inputs = [each for each in tensors_in((args, kwargs)) if each.requires_grad]
        seeds = [torch.zeros_like(each) for each in outputs]
        assert outputs

        def backward() -> Any:
            torch.use_deterministic_algorithms("deterministic" in self.variants)
            try:
                return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
            finally:
                torch.use_deterministic_algorithms(False)

        return backward


def tensors_in(value: Any) -> list[Tensor]:
    leaves = tree_leaves(value)
    weights = [p for each in leaves if isinstance(each, torch.nn.Module) for p in each.parameters()]
    return [each for each in leaves if isinstance(each, Tensor)] + weights


def _is_varied(argument: Any, sample: Sample) -> bool:
    leaves = tree_leaves(argument)
    held = [b for each in leaves if isinstance(each, torch.nn.Module) for b in each.buffers()]
    return any(each.dtype == sample.base for each in tensors_in(argument) + held)


def _mixes(count: int) -> Iterator[tuple[torch.dtype, ...]]:
    """Each argument apart from the rest; and for mixed precision, every split."""
    pairs = [(F16, F32), (BF16, F32), (F32, F64), (F16, BF16)]
    for pair in pairs if count > 1 else ():
        for mix in itertools.product(pair, repeat=min(count, 5)):
            fewest = min(map(mix.count, pair))
            if fewest == 1 or (fewest > 1 and pair in pairs[:2]):
                yield mix


def _variations(sample: Sample, dtypes: list[torch.dtype]) -> Iterator[tuple[Any, ...]]:
    for dtype in dtypes:
        yield (dtype,), ()
        if dtype in _COMMON:
            yield (dtype,), ("deterministic",)
    if F32 not in dtypes:
        return
    arguments = [*sample.args, *sample.kwargs.values()]
    for mix in _mixes(sum(_is_varied(each, sample) for each in arguments)):
        yield mix, ()
    tensors = tensors_in(arguments)
    for dtype in (F16, BF16, F32):
        if any(each.dim() in (4, 5) and not each.is_nested for each in tensors):
            yield (dtype,), ("channels-last",)
        if any(each.dtype == torch.int64 for each in tensors):
            yield (dtype,), ("int32-indices",)
    yield (F32,), ("autocast-float16",)
    yield (F32,), ("autocast-bfloat16",)


def of(entry: Entry) -> Iterator[Call]:
    by_base = {base: entry.chosen(base) for base in _FAMILIES}
    fallback = next(filter(None, by_base.values()), None) or entry.chosen(torch.int64)
    for base, family in _FAMILIES.items():
        for index, sample in enumerate(by_base[base] or fallback):
            for dtypes, variants in _variations(sample, family):
                yield Call(entry, index, sample, dtypes, variants)
                if entry.is_differentiable and (base.is_floating_point or base.is_complex):
                    yield Call(entry, index, sample, dtypes, (*variants, "backward"))
                if index < 2 and not variants and len(dtypes) == 1:
                    if sample.in_place:
                        yield Call(entry, index, sample, dtypes, ("in-place",))
                    if sample.takes_out:
                        yield Call(entry, index, sample, dtypes, ("out",))
