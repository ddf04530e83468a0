"""Running out of memory: CUDA's words, and a finding that says who holds it."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import torch

from _devcheck.blame import source
from _devcheck.blame.origin import Site
from _devcheck.blame.retainers import Retainers, common_name
from _devcheck.findings.memory import format_size
from _devcheck.findings.record import Finding

from .. import native, origins
from ..errors import reporter
from . import ballast

observers: list[Callable[[int, int, int, int], object]] = []
_MOST_HOLDERS = 5
_CURE = "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True against fragmentation"
_REPEATS_OF_GROWTH = 3  # the last step's results often outlive the start of the next


class Shortage(NamedTuple):
    """As in csrc/sim/core/reports.h."""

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
    is_model_state: bool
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


def _name_of_most(blocks: Sequence[_Block], names: dict[int, str]) -> str:
    named = [block for block in blocks if block.address in names]
    is_most = 2 * sum(block.size for block in named) > sum(block.size for block in blocks)
    return common_name([names[block.address] for block in named]) if is_most else ""


def _growth(holder: _Holder, retainers: Retainers, frames: Sequence[FrameType]) -> str:
    if holder.is_model_state or len(holder.blocks) < _REPEATS_OF_GROWTH:
        return ""
    if len({block.step for block in holder.blocks}) >= _REPEATS_OF_GROWTH:
        return "growing with every step"
    is_collected = holder.name.endswith("[*]") and any(
        frame.f_code.co_name != "forward" and source.is_in_loop(frame)  # or it is over layers
        for frame in frames
        if native.is_user_file(frame.f_code.co_filename)
    )
    is_repeated = bool(holder.graph) and retainers.passes >= _REPEATS_OF_GROWTH
    return "growing with every pass of the loop" * (is_collected or is_repeated)


def _holders(device: int, frames: Sequence[FrameType]) -> list[_Holder]:
    """The largest first."""
    with torch._C.DisableTorchFunction():
        retainers = Retainers(reporter.current().explainer.held(frames), native.storage_address)
    groups = collections.defaultdict(list)
    for block in map(_Block._make, native.live_blocks(device)):
        groups[block.site, block.is_workspace, block.address in retainers.model_state].append(block)
    holders = []
    for (site, _, is_model_state), blocks in groups.items():
        holder = _Holder(site, blocks, is_model_state, _name_of_most(blocks, retainers.names))
        holder.graph = "" if holder.name else _name_of_most(blocks, retainers.graphs)
        holder.growth = _growth(holder, retainers, frames)
        holders.append(holder)
    return sorted(holders, key=lambda holder: -holder.size)


def _is_fragmented(shortage: Shortage) -> bool:
    is_by_tensors = reporter.current().settings.memory is not None
    return not is_by_tensors and shortage.reserved - shortage.allocated >= shortage.wanted


def _hints(shortage: Shortage, holders: Sequence[_Holder]) -> Iterator[str]:
    def weigh(is_chosen: Callable[[_Holder], object]) -> float:
        return sum(each.size for each in holders if is_chosen(each)) / max(1, shortage.allocated)

    growing = next((each for each in holders if each.growth), None)
    is_mostly_fragments = _is_fragmented(shortage) and shortage.allocated < 0.75 * shortage.reserved
    if is_mostly_fragments:
        yield f"enough is cached, but in no one piece that this stream may use; {_CURE}"
    elif growing and weigh(lambda it: it.growth) > 0.2:
        yield (
            f"{growing.graph} keeps every pass's graph; use .item() or .detach() on what you keep, "
            "or torch.no_grad() if no gradient is needed"
            if growing.graph
            else "what each pass keeps adds up; drop it, or move it to the CPU"
        )
    elif shortage.wanted > shortage.allocated:
        yield "this one tensor is larger than all the rest; check its sizes, or work in pieces"
    elif weigh(lambda it: it.is_model_state) > 0.9:
        yield (
            "the model's own state fills the GPU, whatever the batch; use a smaller dtype, train "
            "fewer parameters, or share the model among GPUs"
        )
    elif weigh(lambda it: it.graph) > 0.2:
        yield (
            "much is saved for the backward pass; use a smaller batch, activation checkpointing, "
            "or torch.no_grad() if no gradient is needed"
        )
    else:
        yield "use a smaller batch or dtype, or share the model among GPUs"
    if _is_fragmented(shortage) and not is_mostly_fragments:
        yield f"If it nearly fits, {_CURE}"
    if origins.lines_of_running_graph() and not ballast.is_being_taken():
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
    if shortage.allowed < active.settings.profile.total_memory:
        message += f"; the memory fraction allows {format_size(shortage.allowed)}"
    finding = active.here("out-of-memory", message, hint=". ".join(_hints(shortage, holders)))
    largest = [each for each in holders if each.site and 100 * each.size >= holders[0].size]
    related = active.explainer.related((str(each), each.site) for each in largest[:_MOST_HOLDERS])
    return dataclasses.replace(finding, related=(*finding.related, *related))


def _cudas_words(shortage: Shortage) -> str:
    if shortage.wanted >= 2**60:
        return "CUDA out of memory. Tried to allocate more than 1EB memory."
    settings = reporter.current().settings
    total, size = settings.profile.total_memory, format_size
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
    # The program may catch it, and skip the work.
    reporter.current().doubt_fit("it ran out of memory; --gpu A100:1T shows how much it asks for")
    return reporter.current().error(torch.OutOfMemoryError, _cudas_words(shortage), finding)
