"""Samples stretched to the sizes at which CUDA's kernels reach their limits.

long    one dimension is past a grid's 65,535
huge    a tensor has 2^31 elements or more, in one dimension or spread over all
deep    tensors have 26 dimensions, of size 1 or of size 2 and in an order that cannot be merged
wide    one number among the arguments, such as a window or a scale factor, is large
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from .calls import F16, F32, Call
from .samples import Entry, Sample

SAMPLES_PER_ENTRY = 3
LONG, HUGE, DEEP, WIDE = 72_000, 2**31, 26, 4_800
# How the other arguments follow a dimension of the first tensor, if they have its size.
_TIES = ("alone", "left", "right", "both", "any", "numbers")
Axis = tuple[int, str]  # a dimension of the first tensor, and its tie


@dataclasses.dataclass(frozen=True)
class StretchedCall(Call):
    """A tensor on the meta device stands for one that is made and filled on the GPU."""

    @property
    def group(self) -> str:
        return self.variants[0].partition("-")[0]

    def _place(self, tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
        if not tensor.is_meta:
            return super()._place(tensor, dtype, device)
        if "channels-last" in self.variants and tensor.dim() in (4, 5):
            order = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
            tensor = torch.empty_like(tensor, memory_format=order)
        dtype = dtype if tensor.dtype == self.sample.base else tensor.dtype
        placed = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device=device)
        if dtype.is_floating_point or dtype.is_complex:
            return placed.fill_(0.5).requires_grad_("backward" in self.variants)
        return placed.zero_()  # an index that is always in range


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.layout == torch.strided and not leaf.is_nested


def _tensors(sample: Sample) -> list[Tensor]:
    return list(filter(_is_dense, tree_leaves((sample.args, sample.kwargs))))


def _outline(model: Tensor, sizes: list[int]) -> Tensor:
    return torch.empty(sizes, dtype=model.dtype, device="meta")


def _resized(sample: Sample, sizes: dict[Axis, int]) -> Sample:
    lead = _tensors(sample)[0]

    def size_of(tensor: Tensor, at: int) -> int:
        for (dim, tie), size in sizes.items():
            left, right = at == dim, tensor.dim() - at == lead.dim() - dim
            ties = {"alone": left and tensor is lead, "left": left, "right": right}
            follows = {**ties, "both": left or right}.get(tie, True)
            if follows and tensor.size(at) == lead.size(dim):
                return size
        return tensor.size(at)

    numbers = {lead.size(dim): size for (dim, tie), size in sizes.items() if tie == "numbers"}

    def resize(leaf: Any) -> Any:
        if not _is_dense(leaf):
            return numbers.get(leaf, leaf) if type(leaf) is int else leaf
        new = [size_of(leaf, at) for at in range(leaf.dim())]
        return leaf if new == list(leaf.shape) else _outline(leaf, new)

    leaves, tree = tree_flatten((sample.args, sample.kwargs))
    return _with(sample, tree_unflatten(map(resize, leaves), tree))


def _with(sample: Sample, arguments: Any) -> Sample:
    return dataclasses.replace(sample, args=arguments[0], kwargs=arguments[1])


def _is_valid(call: Call) -> bool:
    with contextlib.suppress(Exception):
        call.prepare(*call.arguments())()
        return True
    return False


def _axes(call: Call) -> Iterator[Axis]:
    """Each dimension that can grow, with the first tie that keeps the call valid."""
    for dim, size in enumerate(_tensors(call.sample)[0].shape):
        for tie in _TIES:
            grown = _resized(call.sample, {(dim, tie): 3 * size})
            if _is_valid(dataclasses.replace(call, sample=grown)):
                yield dim, tie
                break


def _huge(sample: Sample, axes: list[Axis], elements: int = HUGE) -> Sample:
    """Doubles the axes in turn, so that no tensor gets much more than that many elements."""
    sizes = {axis: _tensors(sample)[0].size(axis[0]) for axis in axes}
    grown, turns = sample, itertools.cycle(axes)
    while max(each.numel() for each in _tensors(grown)) < elements:
        sizes[next(turns)] *= 2
        grown = _resized(sample, sizes)
    return grown


def _deep(sample: Sample) -> Iterator[tuple[str, Sample]]:
    lead = _tensors(sample)[0]

    def padded(tensor: Tensor) -> Tensor:
        fits = _is_dense(tensor) and tensor.dim() == lead.dim()
        return tensor[(..., *[None] * (DEEP - lead.dim()))] if fits else tensor

    def tangled(tensor: Tensor) -> Tensor:
        if not (_is_dense(tensor) and tensor.shape == lead.shape):
            return tensor
        whole = _outline(tensor, [2] * DEEP)
        return whole.permute(*reversed(range(DEEP))) if tensor is lead else whole

    for name, change in [("deep-ones", padded), ("deep-twos", tangled)]:
        yield name, _with(sample, tree_map_only(Tensor, change, (sample.args, sample.kwargs)))


def _wide(sample: Sample) -> Iterator[tuple[str, Sample]]:
    leaves, tree = tree_flatten((sample.args, sample.kwargs))
    places = [at for at, leaf in enumerate(leaves) if type(leaf) in (int, float) and leaf > 0]
    for at in places[:4]:
        for size in (WIDE, LONG):
            changed = [*leaves[:at], type(leaves[at])(size), *leaves[at + 1 :]]
            yield f"wide-{at}-{size}", _with(sample, tree_unflatten(changed, tree))


def _stretches(call: Call) -> Iterator[tuple[str, Sample]]:
    sample = call.sample
    yield from _wide(sample)
    if not _tensors(sample):
        return
    # The second kind is slow: its masks are small enough for the simulator to compute.
    yield from itertools.islice(_deep(sample), 1 if call.index or call.variants else 2)
    axes = list(_axes(call))
    for axis in axes:
        with contextlib.suppress(RuntimeError):  # four such dimensions overflow a size
            yield "long-{}-{}".format(*axis), _resized(sample, {axis: LONG})
    for axis in axes:
        yield "huge-{}-{}".format(*axis), _huge(sample, [axis])
    if len(axes) > 1:
        yield "huge-all", _huge(sample, axes)
    if axes:
        yield "huge-unsigned", _huge(sample, axes, 2 * HUGE)


def _chosen(entry: Entry) -> list[Sample]:
    """Those of the highest rank, which have the most dimensions to stretch."""
    found = entry.chosen(F32) or entry.chosen(torch.int64)
    found = [each for each in found if all(tensor.numel() for tensor in _tensors(each)[:1])]
    found.sort(key=lambda each: -sum(tensor.dim() for tensor in _tensors(each)[:1]))
    return found[:SAMPLES_PER_ENTRY]


def of(entry: Entry) -> Iterator[Call]:
    for index, sample in enumerate(_chosen(entry)):
        forms: list[tuple[torch.dtype, tuple[str, ...]]] = [(sample.base, ())]
        if index < 2 and any(each.dim() in (4, 5) for each in _tensors(sample)[:1]):
            forms += [(F16, ()), (sample.base, ("channels-last",))]
        for dtype, variants in forms:
            plain = StretchedCall(entry, index, sample, (dtype,), variants)
            if not _is_valid(plain):
                continue
            for name, stretched in _stretches(plain):
                for passes in [(), ("backward",)][: 1 + entry.is_differentiable]:
                    yield StretchedCall(
                        entry, index, stretched, (dtype,), (name, *variants, *passes)
                    )
