"""The backends that stand in for NCCL, and under --world-size for gloo."""

import contextlib
import datetime
import types
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from _devcheck.support import torch_releases

from .. import native
from ..errors import reporter
from ..patching import Patch
from . import launching, leaving, new_groups
from .communicator import Communicator
from .ordering import Schedule
from .watcher import watcher

c10d: Any = distributed_c10d
_ProcessGroupGloo: Any = dist.ProcessGroupGloo
# Keeps our backends alive: C++ keeps only their base, and would hand that back.
_backends: list["ProcessGroupNCCL | MirroredGloo"] = []


class ProcessGroupNCCL(native.Backend):
    NCCLConfig = types.SimpleNamespace
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)
    supports_splitting = supports_coalescing = True
    options: Any = None

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = types.SimpleNamespace()
            self._timeout = datetime.timedelta(minutes=10)
            self.group_name = ""
            self.global_ranks_in_group: list[int] = []

    def __init__(self, store: dist.Store, rank: int, size: int, options: Any = None) -> None:
        if torch.cuda.device_count() == 0:
            raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
        super().__init__(rank, size, "nccl")
        self.options = options if isinstance(options, self.Options) else self.Options()
        self.group = new_groups.being_made(store, rank, size, self.options._timeout)
        self.communicator, self.schedule = Communicator(self.group), Schedule()
        _backends.append(self)
        watcher.start()

    def eager_connect_single_device(self, device: Any) -> None:
        with torch.cuda.device(device):  # which fails if there is no such device
            self.communicator.join(device, "init_process_group", "init_process_group")
        self.communicator.bound_device = device

    def perform_nocolor_split(self, device: torch.device) -> None:
        """new_groups.py has held this rank."""

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self.options._timeout = timeout
        self.communicator.set_timeout(timeout)

    def _wait_for_pending_works(self) -> None:
        self.schedule.wait()

    def _is_initialized(self) -> bool:
        return bool(self.communicator.devices)

    _set_default_timeout = set_timeout
    _group_start = _group_end = staticmethod(lambda: None)


class MirroredGloo(native.Backend):
    Options = _Options = _ProcessGroupGloo._Options
    options: Any = None

    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: Any = None, **_: Any
    ) -> None:
        super().__init__(rank, size, "gloo")
        self.options, self.schedule = self.Options(), Schedule()
        self.group = new_groups.being_made(store, rank, size, dist.default_pg_timeout)
        watcher.start()
        self.group.meet("making a gloo group", {"making": self.group.members.played})
        self.transport = self.group.open_transport(self.group.members.played)
        _backends.append(self)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        """Played ranks have none."""

    _set_default_timeout = set_timeout


def _close(backends: list[Any]) -> None:
    _backends[:] = [each for each in _backends if each not in backends]
    leaving.close([(each.group.name, each.schedule) for each in backends])
    for each in backends:
        if isinstance(each, ProcessGroupNCCL):
            each.communicator.buffers.release()


def backend_of(group: dist.ProcessGroup, device_type: str = "cuda") -> Any:
    backend = group._get_backend(torch.device(device_type))
    return getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL


def _install_coalescing() -> None:
    @Patch("torch.distributed:ProcessGroup._start_coalescing", "coalesced collectives").wrap
    def start(original: Any, group: dist.ProcessGroup, device_type: torch.device) -> None:
        if not isinstance(backend := backend_of(group, device_type.type), ProcessGroupNCCL):
            return original(group, device_type)  # type: ignore[no-any-return]
        backend.schedule.group = []

    @Patch("torch.distributed:ProcessGroup._end_coalescing", "coalesced collectives").wrap
    def end(original: Any, group: dist.ProcessGroup, device_type: torch.device) -> Any:
        if not isinstance(backend := backend_of(group, device_type.type), ProcessGroupNCCL):
            return original(group, device_type)
        requests, backend.schedule.group = backend.schedule.group, None
        if not requests:
            return native.new_work(backend.rank(), None, [], False)
        outputs = [tensor for request in requests for tensor in request.outputs]
        work = native.new_work(backend.rank(), None, outputs, launching.waits_block_the_host())
        launching.on_nccl(backend, requests, is_group=True, also=work)
        return work


def _from_plugin_options(group: Any, options: Any) -> ProcessGroupNCCL:
    options = ProcessGroupNCCL.Options()
    options._timeout = group.timeout
    options.group_name, options.global_ranks_in_group = group.group_id, group.global_ranks_in_group
    return ProcessGroupNCCL(group.store, group.group_rank, group.group_size, options)


def _hash_tensors(tensors: list[torch.Tensor]) -> int:
    return hash(tuple(tuple(tensor.flatten().tolist()) for tensor in tensors)) % 2**64


def install() -> None:
    module, package = c10d.__name__, dist.__name__
    for each in (module, package):
        Patch(each, "NCCL", also_in=package).provide(ProcessGroupNCCL=ProcessGroupNCCL)
    timeout = c10d.default_pg_nccl_timeout or datetime.timedelta(minutes=10)
    Patch(module, "NCCL").replace(_NCCL_AVAILABLE=True, default_pg_nccl_timeout=timeout)
    if torch_releases.nccl_is_a_plugin():
        Patch(f"{module}:Backend", "NCCL").edit(
            lambda it: it._plugins.update(NCCL=it._BackendPlugin(_from_plugin_options, True))
        )
    if reporter.current().settings.world:
        Patch(module, "gloo under --world-size").replace(ProcessGroupGloo=MirroredGloo)

    @Patch(f"{module}:_unregister_all_process_groups", "checks at the end of a group").wrap
    def unregister_all(original: Any) -> None:
        closing = list(_backends)
        try:
            _close(closing)
            leaving.deliver_sends([each.group.name for each in closing])
        finally:
            original()

    @Patch(f"{module}:_unregister_process_group", "checks at the end of a group").wrap
    def unregister(original: Any, name: str) -> None:
        group = None
        with contextlib.suppress(RuntimeError):
            group = new_groups.group_of(c10d._resolve_process_group(name))
        original(name)
        _close([each for each in _backends if each.group is group])

    _install_coalescing()
    # For the log of TORCH_DISTRIBUTED_DEBUG=DETAIL. PyTorch's own reads device memory or is absent.
    Patch("torch._C:_distributed_c10d", "hashing tensors").provide(_hash_tensors=_hash_tensors)
