"""The kernels of ``torch.ops.c10d``. Each checks what NCCL checks, then launches its call."""

import contextlib
import re
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from _devcheck.blame.explainer import Operand

from .. import native
from ..errors import misplacement, reporter
from ..errors.patterns import NCCL_NEEDS_CUDA
from ..errors.unsupported_calls import refuse
from . import gloo_calls, launching, nccl_checks, new_groups
from .backend import MirroredGloo, ProcessGroupNCCL, backend_of
from .calls import Call
from .steps import Route
from .transport import Gloo

_registrations = torch.library.Library("c10d", "IMPL")


def _device_of(op: str, arguments: dict[str, Any]) -> torch.device | Operand:
    """Raises unless the tensors are on one GPU. Under --keep-going, the first if none is."""
    named = [(name, leaf) for name, value in arguments.items() for leaf in tree_leaves(value)]
    tensors = [(name, leaf) for name, leaf in named if isinstance(leaf, Tensor)]
    device = next((tensor.device for _, tensor in tensors if tensor.is_cuda), None)
    if device is None:
        return Operand(*tensors[0])
    if any(tensor.device != device for _, tensor in tensors):
        operands = [Operand(name, t, misplaced=t.device != device) for name, t in tensors]
        misplacement.misplaced_call(op, operands, "Tensors must be CUDA and dense, on one GPU")
    return device


def _admit(name: str, backend: Any, arguments: dict[str, Any], peer: int | None) -> torch.device:
    """Raise what NCCL raises for this call, connect if need be, and return its device."""
    op, title, communicator = f"c10d::{name}", nccl_checks.title_of(name), backend.communicator
    is_pair = launching.has_own_communicator(backend, peer, backend.schedule.group is not None)
    found = _device_of(op, arguments)
    if isinstance(found, Operand):  # count the mistake, and choose a stream for the call
        current = torch.device("cuda", torch.cuda.current_device())
        device: torch.device = next(iter(communicator.devices), current)
        problem = "and the group takes CUDA tensors only"
        misplacement.misplaced_operand(op, found, device, problem, "", hint=NCCL_NEEDS_CUDA)
        communicator.join(None, op, title, peer if is_pair else None)
        return device
    if name == "barrier":  # whose tensor only selects this kernel
        with torch.cuda.device(found := communicator.barrier_device(arguments["device_ids"])):
            pass  # which fails if there is no such device
    else:
        nccl_checks.check(name, arguments, backend.size())
    communicator.join(found, op, title, peer if is_pair else None)
    return found


def _peer_of(backend: Any, arguments: dict[str, Any]) -> int | None:
    peer: int | None = arguments.get("dst", arguments.get("src"))
    if peer == backend.rank():
        raise reporter.current().not_simulated("a rank sending to itself")
    if peer is not None and peer not in range(backend.size()):
        raise ValueError(f"rank {peer} is not among the {backend.size()} of this group")
    return peer


def _start_on_nccl(name: str, backend: Any, arguments: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    peer, is_async = _peer_of(backend, arguments), arguments.get("async_op", True)
    device = _admit(name, backend, arguments, peer)
    holds_host = name == "barrier" or launching.waits_block_the_host()
    if reporter.current().settings.keep_going:  # no stream orders what the host then reads
        holds_host |= any(isinstance(it, Tensor) and it.is_cpu for it in tree_leaves(arguments))
    request = launching.Request(name, arguments, device, peer, is_async)
    request.work = native.new_work(
        backend.rank(), arguments.get("src"), request.outputs, holds_host
    )
    with _profiled(name, backend.rank(), peer, arguments):
        if backend.schedule.group is not None:
            backend.schedule.group.append(request)
        else:
            launching.on_nccl(backend, [request], is_group=False)
    if name == "barrier" and not is_async:
        torch.cuda.current_stream(device).synchronize()  # which the sync debug mode sees
    return request.work


def _start_on_gloo(name: str, route: Route, arguments: dict[str, Any], peer: int | None) -> Any:
    __tracebackhide__ = True
    found = _device_of(op := f"c10d::{name}", arguments)
    device = torch.device("cpu") if isinstance(found, Operand) else found
    if any(isinstance(it, Tensor) and it.layout != torch.strided for it in tree_leaves(arguments)):
        raise reporter.current().not_simulated("a sparse tensor in this gloo collective")
    if peer is not None and device.type == "cuda":
        words = f"{'writev' if name == 'send' else 'Read error'}: Bad address"
        problem = "gloo gives the tensor's address to a socket, which cannot reach a GPU"
        refuse(op, words, "use an NCCL group, or a copy on the CPU", problem)
    return launching.on_gloo(route, launching.Request(name, arguments, device, peer, True))


def _profiled(name: str, rank: int, peer: int | None, arguments: dict[str, Any]) -> Any:
    if not torch._C._autograd._profiler_enabled():
        return contextlib.nullcontext()
    inputs = [value for key, value in arguments.items() if re.match("input(?!_split)|tensors", key)]
    title = nccl_checks.profiled_as(name, rank, peer)
    return torch._C._profiler._RecordFunctionFast(title, tree_leaves(inputs))


def _start(name: str, group: dist.ProcessGroup, backend: Any, arguments: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    is_nccl = isinstance(backend, ProcessGroupNCCL)
    if is_nccl:
        nccl_checks.check_op(name)
    if not hasattr(Call, name):
        raise reporter.current().not_simulated(f"c10d::{name} in this group")
    if is_nccl:
        return _start_on_nccl(name, backend, arguments)
    if isinstance(backend, MirroredGloo):
        route = Route(backend.group, backend.transport, False)
    elif isinstance(backend, dist.ProcessGroupGloo):
        route = Route(new_groups.of_gloo(group), Gloo(backend, range(backend.size())), False)
    else:
        raise reporter.current().not_simulated(f"the {backend.name()} backend with CUDA tensors")
    return _start_on_gloo(name, route, arguments, _peer_of(backend, arguments))


def _backend_for_cpu(name: str, group: dist.ProcessGroup) -> Any:
    """None where PyTorch's own kernel raises."""
    types = {device.type for device in group._device_types}
    if "cpu" in types:
        return backend_of(group, "cpu")
    carries_on = reporter.current().carries_on_after("device-mismatch") and name != "barrier"
    backend = backend_of(group) if carries_on and types == {"cuda"} else None
    return backend if isinstance(backend, ProcessGroupNCCL) and hasattr(Call, name) else None


def _register(name: str, key: str) -> None:
    op = getattr(torch.ops.c10d, name).default
    original, schema = torch.library.get_kernel(op, key), op._schema
    defaults = {each.name: each.default_value for each in schema.arguments}

    def kernel(keys: torch.DispatchKeySet, *args: Any) -> Any:
        __tracebackhide__ = True
        arguments = defaults | dict(zip(defaults, args, strict=False))
        group = dist.ProcessGroup.unbox(arguments.pop("process_group"))
        backend = _backend_for_cpu(name, group) if key == "CPU" else backend_of(group)
        is_ours = isinstance(backend, ProcessGroupNCCL | MirroredGloo)
        if is_ours or (key != "CPU" and backend.name() != "fake"):
            is_monitored = name == "monitored_barrier_"
            work = _start("barrier" if is_monitored else name, group, backend, arguments)
            if is_monitored:
                return (work.wait(), None)[1]
            return (args[0], work.boxed()) if len(schema.returns) == 2 else work.boxed()
        result = original.call_boxed(keys, *args)
        known = new_groups.group_of(group) if isinstance(backend, dist.ProcessGroupGloo) else None
        if known and hasattr(Call, name):
            gloo_calls.note(known, name, arguments, tree_leaves(result)[-1])
        return result

    _registrations.impl(op, kernel, key, with_keyset=True)


def install() -> None:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding
        for name in torch._C._dispatch_get_all_op_names():
            if name.startswith("c10d::") and name != "c10d::check_for_nan":
                for key in (key for key in ("CPU", "CUDA", "SparseCUDA") if has_kernel(name, key)):
                    _register(name.removeprefix("c10d::"), key)
