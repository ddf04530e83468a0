"""Running out of memory: CUDA's words, and a finding that says who holds it."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import torch

from _devcheck.blame import source
from _devcheck.blame.keepers import Keepers, common_name
from _devcheck.blame.source import Site
from _devcheck.findings.memory import format_size
from _devcheck.findings.record import Finding

from .. import native, origins
from ..errors import reporter

observers: list[Callable[[int, int, int, int], object]] = []
_MOST_HOLDERS = 5
_STEPS_OF_GROWTH = 3  # parameters, gradients and optimizer state may come in a step each
_PASSES_OF_GROWTH = 4


class Shortage(NamedTuple):
    """As in csrc/sim/support/reports.h."""

    device: int
    wanted: int
    tried: int
    free: int
    allowed: int
    allocated: int
    reserved: int
    in_tensors: int


class _Block(NamedTuple):
    address: int
    size: int
    site: Site | None
    step: int
    is_workspace: bool


@dataclasses.dataclass
class _Holder:
    """What one line has made, and is still alive."""

    site: Site | None
    blocks: list[_Block]
    name: str = ""
    graph: str = ""  # the tensor whose graph has saved most of it
    growth: str = ""

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def __str__(self) -> str:
        count = len(self.blocks)
        if self.blocks[0].is_workspace:
            return f"{format_size(self.size)} of library workspace, taken at"
        facts = [
            f"{format_size(self.size)} in {count:,} tensor{'s' * (count > 1)}",
            self.name and f"as {self.name}",
            self.graph and f"kept alive by the autograd graph of {self.graph}",
            self.growth,
        ]
        return ", ".join([*filter(None, facts), "made at"])


def _growth(holder: _Holder, frames: Sequence[FrameType]) -> str:
    if len({block.step for block in holder.blocks}) >= _STEPS_OF_GROWTH:
        return "growing with every step"
    # A model's own loop is over its layers.
    is_looping = any(
        source.is_in_running_loop(holder.site, frame) and frame.f_code.co_name != "forward"
        for frame in frames
    )
    repeats = max(collections.Counter(block.size for block in holder.blocks).values())
    return "growing with every pass of the loop" * (is_looping and repeats >= _PASSES_OF_GROWTH)


def _name_of_most(blocks: Sequence[_Block], names: dict[int, str]) -> str:
    named = [block for block in blocks if block.address in names]
    is_most = 2 * sum(block.size for block in named) > sum(block.size for block in blocks)
    return common_name([names[block.address] for block in named]) if is_most else ""


def _holders(device: int, frames: Sequence[FrameType]) -> list[_Holder]:
    groups = collections.defaultdict(list)
    for block in map(_Block._make, native.live_blocks(device)):
        groups[block.site, block.is_workspace].append(block)
    holders = sorted(
        (_Holder(site, blocks) for (site, _), blocks in groups.items()), key=lambda it: -it.size
    )
    largest = [each for each in holders[:_MOST_HOLDERS] if 100 * each.size >= holders[0].size]
    with torch._C.DisableTorchFunction():
        keepers = Keepers(reporter.current().explainer.held(frames), native.storage_address)
    for holder in largest:
        holder.name = _name_of_most(holder.blocks, keepers.names)
        holder.graph = "" if holder.name else _name_of_most(holder.blocks, keepers.graphs)
        holder.growth = _growth(holder, frames)
    return largest


def _is_fragmented(shortage: Shortage) -> bool:
    is_by_tensors = reporter.current().settings.memory is not None
    return not is_by_tensors and shortage.reserved - shortage.allocated >= shortage.wanted


def _hints(shortage: Shortage, holders: Sequence[_Holder]) -> Iterator[str]:
    major = [each for each in holders if 5 * each.size >= shortage.allocated]
    growing = next((each for each in major if each.growth), None)
    if _is_fragmented(shortage):
        yield (
            "the cache is fragmented: enough is free, but in no one piece. Set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
        )
    elif growing and growing.graph:
        yield (
            f"{growing.graph} keeps every pass's graph; use .item() or .detach() on what you keep, "
            "or torch.no_grad() if no gradient is needed"
        )
    elif growing:
        yield "what each pass keeps adds up; drop it, or move it to the CPU"
    elif shortage.wanted > shortage.allocated:
        yield "this one tensor is the most of it; check its sizes, or work in pieces"
    elif any(each.graph for each in major):
        yield (
            "most is saved for the backward pass; use a smaller batch, activation checkpointing, "
            "or torch.no_grad() if no gradient is needed"
        )
    else:
        yield "use a smaller batch or dtype, or share the model among GPUs"
    if origins.lines_of_running_graph():
        yield "Compiled code is counted op by op, and may need less on a GPU"


def _finding(shortage: Shortage, frames: Sequence[FrameType]) -> Finding:
    active, holders = reporter.current(), _holders(shortage.device, frames)
    held = shortage.allocated if active.settings.memory is None else shortage.in_tensors
    unused = shortage.reserved - shortage.allocated
    message = (
        f"cuda:{shortage.device} has no room for {format_size(shortage.wanted)} more, beside the "
        f"{format_size(held)} in use"
        + f" and {format_size(unused)} lost to fragmentation"
        * _is_fragmented(shortage)
    )
    finding = active.here("out-of-memory", message, hint=". ".join(_hints(shortage, holders)))
    related = active.explainer.related((str(each), each.site) for each in holders)
    return dataclasses.replace(finding, related=(*finding.related, *related))


def _cudas_words(shortage: Shortage) -> str:
    if shortage.wanted >= 2**60:
        return "CUDA out of memory. Tried to allocate more than 1EB memory."
    settings = reporter.current().settings
    total, size = settings.profile.memory, format_size
    words = (
        f"CUDA out of memory. Tried to allocate {size(shortage.tried)}. GPU {shortage.device} has "
        f"a total capacity of {size(total)} of which {size(shortage.free)} is free. "
        + f"{size(shortage.allowed)} allowed; "
        * (shortage.allowed < total)
    )
    if settings.memory is not None:
        return words + f"{size(shortage.in_tensors)} is held by live tensors."
    return words + (
        f"Of the allocated memory {size(shortage.allocated)} is allocated by PyTorch, and "
        f"{size(shortage.reserved - shortage.allocated)} is reserved by PyTorch but unallocated. "
        "If reserved but unallocated memory is large try setting "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
        "documentation for Memory Management  (https://docs.pytorch.org/docs/stable/notes/cuda.html"
        "#optimizing-memory-usage-with-pytorch-cuda-alloc-conf)"
    )


def error(shortage: Shortage, frames: Sequence[FrameType]) -> Exception:
    for observer in observers:
        observer(shortage.device, shortage.tried, shortage.allowed, shortage.free)
    finding = _finding(shortage, frames)
    return reporter.current().error(torch.OutOfMemoryError, _cudas_words(shortage), finding)
