"""Putting a call, or a group of calls, on its stream."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import native
from ..errors import reporter
from . import nccl_checks, ordering
from .calls import Call
from .ordering import GROUP
from .steps import Route, Step


@dataclasses.dataclass
class Request:
    name: str
    arguments: dict[str, Any]
    device: torch.device
    peer: int | None
    is_async: bool
    work: Any = None

    @property
    def op(self) -> str:
        return f"c10d::{self.name}"

    @property
    def outputs(self) -> list[Tensor]:
        return tree_leaves(next(iter(self.arguments.values())))

    def as_replayed(self) -> "Request":
        arguments = tree_map_only(Tensor, native.frozen, self.arguments)
        return dataclasses.replace(self, arguments=arguments, is_async=False, work=None)


def waits_block_the_host() -> bool:
    setting = os.environ.get("TORCH_NCCL_BLOCKING_WAIT", os.environ.get("NCCL_BLOCKING_WAIT", ""))
    return setting.lower() in ("1", "y", "yes", "t", "true")


def _steps(call: Call, requests: Sequence[Request]) -> list[Step]:
    # Sends and receives first, since a collective's step waits for the other ranks.
    ordered = sorted(requests, key=lambda request: request.peer is None)
    return [step for each in ordered for step in getattr(call, each.name)(**each.arguments)]


def has_own_communicator(backend: Any, peer: int | None, is_group: bool) -> bool:
    return peer is not None and not (is_group or backend.communicator.bound_device)


def _route(backend: Any, requests: Sequence[Request], is_pair: bool) -> Route:
    communicator, peers = backend.communicator, [it.peer for it in requests if it.peer is not None]
    if peers and not is_pair:
        titles = dict.fromkeys(nccl_checks.title_of(each.name) for each in requests)
        communicator.greet(peers, " with ".join(titles))
    if reporter.current().settings.reports_memory:
        for each in requests:
            communicator.buffers.note(each.device.index, each.name, each.peer, is_pair)
    backend.collectives += not peers
    return Route(
        backend.group, communicator.transports[peers[0] if is_pair else None], True, is_pair
    )


def on_nccl(backend: Any, requests: Sequence[Request], is_group: bool, also: Any = None) -> None:
    """`also` is a work that stands for all the requests."""
    __tracebackhide__ = True
    first, schedule = requests[0], backend.schedule
    is_pairs = has_own_communicator(backend, first.peer, is_group)
    route = _route(backend, requests, is_pairs)
    stream = current = torch._C._accelerator_getStream(first.device.index)
    with schedule.lock:
        lane = schedule.lane(first.peer if is_pairs else GROUP, first.device)
        if any(request.is_async for request in requests):
            native.Mark(current).hold_back(stream := lane.stream)
        is_captured = native.capture_number(stream) > 0
        if lane.last and not is_captured:
            lane.last.hold_back(stream)
        with (
            stream,
            native.AccessScope(first.op, first.device, native.ScopeKind.COLLECTIVE) as scope,
        ):
            steps = _steps(Call(route, scope), requests)
            if scope.wants_rerun:
                again = [request.as_replayed() for request in requests]
                scope.rerun_with(lambda: on_nccl(backend, again, is_group), opens_scope=True)
            flight = None if is_captured else native.Flight(scope)
        if flight is not None:
            route.pace.launch(route.group, stream)
        end = native.Mark(stream)
        for work in filter(None, [also, *(request.work for request in requests)]):
            native.launch_work(work, end, flight)
        if flight is not None:
            lane.last = end
            ordering.submit(lane, first.op, flight, steps, route.pace.end)


def on_gloo(route: Route, request: Request) -> Any:
    """Returns its work."""
    __tracebackhide__ = True
    rank, source = route.group.rank, request.arguments.get("src")
    if request.device.type == "cpu":
        steps, flight = _steps(Call(route, None), [request]), native.Flight()
        work = native.new_host_work(rank, source, request.outputs, flight)
    else:
        with native.AccessScope(request.op, request.device, native.ScopeKind.GLOO) as scope:
            if scope.is_captured:
                raise reporter.current().not_simulated("a gloo collective in a CUDA graph")
            steps, flight = _steps(Call(route, scope), [request]), native.Flight(scope)
        work = native.new_work(rank, source, request.outputs, True)
        end = native.Mark(torch._C._accelerator_getStream(request.device.index))
        native.launch_work(work, end, flight)
    lane = GROUP if request.peer is None else (request.name, request.peer, request.arguments["tag"])
    ordering.submit_to_gloo((route.group, lane), request.op, flight, steps)
    return work
