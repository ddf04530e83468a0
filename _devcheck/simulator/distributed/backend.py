"""``ProcessGroupNCCL``: gloo, under the name and with the set-up rules of NCCL."""

import contextlib
import datetime
import types
import zlib
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from _devcheck.support import torch_releases

from .. import native
from ..errors import reporter
from ..patching import Patch
from . import launching, leaving
from .communicator import Communicator
from .ordering import Schedule
from .watcher import watcher

c10d: Any = distributed_c10d
# Keeps our backends alive: C++ keeps only the gloo part, and would hand that back.
_backends: list["ProcessGroupNCCL"] = []


class ProcessGroupNCCL(dist.ProcessGroupGloo):
    NCCLConfig = types.SimpleNamespace
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)
    supports_splitting = supports_coalescing = True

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
        options = options or self.Options()
        # Ranks that disagree on which groups exist give one name to different groups.
        members = str(list(options.global_ranks_in_group)).encode()
        store = dist.PrefixStore(str(zlib.crc32(members)), store)
        with _meeting_for(options):
            super().__init__(store, rank, size, timeout=options._timeout)
        self.communicator, self.schedule = Communicator(self, store), Schedule()
        _backends.append(self)

    def name(self) -> str:
        return "nccl"

    def eager_connect_single_device(self, device: Any) -> None:
        with torch.cuda.device(device):  # which fails if there is no such device
            self.communicator.join(device, "init_process_group", "init_process_group")
        self.communicator.is_eager = True

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Groups are built from the store here, so a rank outside one has nothing to do."""

    def _wait_for_pending_works(self) -> None:
        self.schedule.wait()

    def _is_initialized(self) -> bool:
        return bool(self.communicator.devices)

    _group_start = _group_end = staticmethod(lambda: None)


def _meeting_for(options: ProcessGroupNCCL.Options) -> contextlib.AbstractContextManager[None]:
    """A new group's ranks are known from the default group, if that is NCCL's."""
    ranks = list(options.global_ranks_in_group)
    if ranks and dist.is_initialized() and "nccl" in dist.get_backend_config():
        world = _unwrapped_backend(c10d._get_default_group(), torch.device("cuda"))
        need = world.communicator.need(f"making {options.group_name} of {ranks}", ranks)
        return watcher.meeting(f"new_group of ranks {ranks}", need)
    return contextlib.nullcontext()


def _close(backends: list[ProcessGroupNCCL]) -> None:
    _backends[:] = [each for each in _backends if each not in backends]
    leaving.close([(each.communicator.name, each.schedule) for each in backends])


def _unwrapped_backend(group: dist.ProcessGroup, device: torch.device) -> Any:
    backend = group._get_backend(device)
    return getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL


def backend_of(group: dist.ProcessGroup) -> Any:
    """The gloo backend that serves the group's CUDA tensors."""
    backend = _unwrapped_backend(group, torch.device("cuda"))
    if not isinstance(backend, dist.ProcessGroupGloo):
        raise reporter.current().not_simulated(f"the {backend.name()} backend with CUDA tensors")
    return backend


def _install_coalescing() -> None:
    """C++ would ask gloo, which has none."""

    @Patch("torch.distributed:ProcessGroup._start_coalescing", "coalesced collectives").wrap
    def start(original: Any, group: dist.ProcessGroup, device_type: torch.device) -> None:
        if not isinstance(backend := _unwrapped_backend(group, device_type), ProcessGroupNCCL):
            return original(group, device_type)  # type: ignore[no-any-return]
        backend.schedule.group = []

    @Patch("torch.distributed:ProcessGroup._end_coalescing", "coalesced collectives").wrap
    def end(original: Any, group: dist.ProcessGroup, device_type: torch.device) -> Any:
        if not isinstance(backend := _unwrapped_backend(group, device_type), ProcessGroupNCCL):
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


def _split_group(
    original: Any,
    parent_pg: dist.ProcessGroup | None = None,
    split_ranks: list[list[int]] | None = None,
    timeout: datetime.timedelta | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
    **options: Any,
) -> Any:
    parent = parent_pg or c10d._get_default_group()
    if split_ranks is None or "nccl" not in dist.get_backend_config(parent):
        return original(parent_pg, split_ranks, timeout, pg_options, group_desc, **options)
    own = None
    for ranks in split_ranks:
        members = [dist.get_global_rank(parent, rank) for rank in ranks]
        made = dist.new_group(
            members,
            timeout,
            dist.get_backend_config(parent),
            use_local_synchronization=parent is not c10d._get_default_group(),
            group_desc=group_desc,
        )
        own = made if parent.rank() in ranks else own
    return own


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
    Patch(f"{module}:split_group", "splitting a group", also_in=package).wrap(_split_group)

    @Patch(f"{module}:_unregister_all_process_groups", "checks at the end of a group").wrap
    def unregister_all(original: Any) -> None:
        closing = list(_backends)
        try:
            _close(closing)
            leaving.deliver_sends([each.communicator.name for each in closing])
        finally:
            original()

    @Patch(f"{module}:_unregister_process_group", "checks at the end of a group").wrap
    def unregister(original: Any, name: str) -> None:
        backend = None
        with contextlib.suppress(RuntimeError):  # a group that takes no CUDA tensors
            backend = _unwrapped_backend(c10d._resolve_process_group(name), torch.device("cuda"))
        original(name)
        if isinstance(backend, ProcessGroupNCCL):
            _close([backend])

    _install_coalescing()
    # For the log of TORCH_DISTRIBUTED_DEBUG=DETAIL. PyTorch's own reads device memory or is absent.
    Patch("torch._C:_distributed_c10d", "hashing tensors").provide(_hash_tensors=_hash_tensors)
