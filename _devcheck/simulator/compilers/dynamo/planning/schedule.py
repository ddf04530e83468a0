"""Reads a plan from Inductor's scheduler, whose nodes are fused and in their final order."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

from torch._inductor import config, ir
from torch._inductor.dependencies import WeakDep
from torch._inductor.scheduler import Scheduler, SchedulerNode
from torch._inductor.virtualized import V
from torch.utils._pytree import tree_leaves

from _devcheck.blame.origin import Site

from ..source_lines import site_of
from . import buffers, work
from .lifetimes import Lifetime, share_blocks
from .plan import Plan, Step


def _owners_used(node: Any) -> Iterator[str]:
    for part in node.get_nodes():
        names = [read.name for read in part.read_writes.reads if not isinstance(read, WeakDep)]
        names += part.get_buffer_names()
        # A library's results have nodes of their own, which only unpack them.
        results = tree_leaves(getattr(part.node, "outputs", None))
        names += [each.get_name() for each in results if isinstance(each, ir.MultiOutput)]
        yield from map(buffers.owner_of, names)


def _overwritable(node: Any, name: str) -> tuple[str, ...]:
    """What the kernel reads only at the element of `name` that it is about to write."""
    parts = node.get_nodes()
    writer = next((part for part in parts if name in part.get_buffer_names()), None)
    if not (config.inplace_buffers and isinstance(writer, SchedulerNode)):
        return ()
    later = parts[parts.index(writer) + 1 :]
    needed = {read.name for part in later for read in part.read_writes.reads}
    ways = collections.Counter(read.name for read in writer.read_writes.reads)
    return tuple(
        read.name
        for read in writer.read_writes.reads
        if writer.can_inplace(read) and ways[read.name] == 1 and read.name not in needed
    )


def _lifetimes(nodes: Sequence[Any], outputs: Sequence[str]) -> dict[str, Lifetime]:
    first = dict.fromkeys(V.graph.graph_inputs, -1)
    last = dict.fromkeys(V.graph.graph_inputs, 0)
    for step, node in enumerate(nodes):
        for owner in _owners_used(node):
            first.setdefault(owner, step)
            last[owner] = step
    last |= dict.fromkeys(outputs, len(nodes))
    lifetimes = {}
    for name, step in first.items():
        if (block := buffers.block_of(name)) is None:
            continue
        buffer = V.graph.graph_inputs_original.get(name) or V.graph.name_to_buffer[name]
        is_own = step >= 0 or isinstance(buffer, ir.DonatedBuffer)
        lifetimes[name] = Lifetime(
            block,
            step,
            last[name],
            buffers.hint(block.bytes),
            kind=(block.device, buffer.get_dtype(), block.bytes),
            can_be_given=is_own and name not in V.graph.never_reuse_buffers,
            can_be_taken=step >= 0 and config.allow_buffer_reuse and buffer.should_allocate(),
            overwrites=_overwritable(nodes[step], name) if step >= 0 else (),
        )
    return lifetimes


def _is_in_registers(lifetime: Lifetime, nodes: Sequence[Any]) -> bool:
    return lifetime.first == lifetime.last and not nodes[lifetime.first].is_extern()


def _site(node: Any) -> Site | None:
    for part in reversed(node.get_nodes()):
        origins = [part.node.get_origin_node(), *sorted(part.node.origins, reverse=True)]
        if site := next(filter(None, map(site_of, filter(None, origins))), None):
            return site
    return None


def read(scheduler: Scheduler, output_names: Sequence[str]) -> Plan:
    nodes = scheduler.nodes
    owners = [
        buffers.owner_of(each.get_name()) if buffers.is_tensor(each) else ""
        for each in V.graph.graph_outputs
    ]
    lifetimes = _lifetimes(nodes, owners)
    in_registers = {name for name, each in lifetimes.items() if _is_in_registers(each, nodes)}
    lifetimes = {name: each for name, each in lifetimes.items() if name not in in_registers}
    shared = share_blocks(lifetimes, len(nodes))
    allocated, freed = collections.defaultdict(list), collections.defaultdict(list)
    for name, each in lifetimes.items():
        allocated[each.first].append(each.block)
        freed[each.last].append(name)
    steps = [
        Step(tuple(allocated[i]), work.of(node, in_registers), tuple(freed[i]), _site(node))
        for i, node in enumerate(nodes)
    ]
    module: Any = V.graph.module
    inputs = [node.name for node in module.graph.find_nodes(op="placeholder")]
    outputs = zip(output_names, (shared.get(owner, owner) for owner in owners), strict=True)
    return Plan(tuple(inputs), tuple(steps), tuple(outputs), buffers.traced_symbols())
