"""The CUDA kernels of ``torch.ops.c10d``. Each checks what NCCL checks, then launches its call."""

import contextlib
import functools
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
from . import launching, nccl_checks
from .backend import ProcessGroupNCCL, backend_of
from .calls import Call

_registrations = torch.library.Library("c10d", "IMPL")


def _admit(op: str, backend: Any, arguments: dict[str, Any], peer: int | None) -> torch.device:
    """Raise what NCCL raises for these tensors, and return their device."""
    named = [(name, leaf) for name, value in arguments.items() for leaf in tree_leaves(value)]
    tensors = [(name, leaf) for name, leaf in named if isinstance(leaf, Tensor)]
    if not any(tensor.is_cuda for _, tensor in tensors):
        return _admit_from_cpu(op, backend, Operand(*tensors[0]), peer)
    device = next(tensor.device for _, tensor in tensors if tensor.is_cuda)
    if op == "c10d::barrier":  # whose tensor only selects this kernel
        if isinstance(backend, ProcessGroupNCCL):
            communicator = backend.communicator
            communicator.connect("barrier")
            # As ProcessGroupNCCL::guessDeviceId does.
            is_named = arguments["device_ids"] or communicator.is_eager
            return (
                device
                if is_named
                else min(communicator.devices, key=lambda it: it.index, default=device)
            )
        return device
    operands = [Operand(name, t, misplaced=t.device != device) for name, t in tensors]
    if any(operand.misplaced for operand in operands):
        misplacement.misplaced_call(op, operands, "Tensors must be CUDA and dense, on one GPU")
    if isinstance(backend, ProcessGroupNCCL):
        nccl_checks.check(name := op.removeprefix("c10d::"), arguments, backend.size())
        backend.communicator.join(device, op, nccl_checks.title_of(name), peer)
    elif any(tensor.layout != torch.strided for _, tensor in tensors):
        raise reporter.current().not_simulated("a sparse CUDA tensor in a gloo collective")
    return device


def _admit_from_cpu(op: str, backend: Any, operand: Operand, peer: int | None) -> torch.device:
    """Count the mistake, for --keep-going, and choose the device whose stream takes the call."""
    current = torch.device("cuda", torch.cuda.current_device())
    device: torch.device = next(iter(backend.communicator.devices), current)
    problem = "and the group takes CUDA tensors only"
    misplacement.misplaced_operand(op, operand, device, problem, "", hint=NCCL_NEEDS_CUDA)
    if peer is None:
        backend.communicator.connect(nccl_checks.title_of(op.removeprefix("c10d::")))
    return device


def _start(name: str, backend: Any, arguments: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    op, source, peer = f"c10d::{name}", arguments.get("src"), arguments.get("dst")
    peer = source if peer is None else peer
    if peer == backend.rank():
        raise reporter.current().not_simulated("a rank sending to itself")
    is_nccl, device = isinstance(backend, ProcessGroupNCCL), _admit(op, backend, arguments, peer)
    is_async = arguments.get("async_op", True)
    holds_host = not is_nccl or name == "barrier" or launching.waits_block_the_host()
    if reporter.current().settings.keep_going:  # no stream orders what the host then reads
        holds_host |= any(isinstance(it, Tensor) and it.is_cpu for it in tree_leaves(arguments))
    request = launching.Request(name, arguments, device, peer, is_async)
    work = request.work = native.new_work(backend.rank(), source, request.outputs, holds_host)
    if not is_nccl:
        launching.on_gloo(backend, request)
        return work
    with _profiled(name, backend.rank(), peer, arguments):
        if backend.schedule.group is not None:
            backend.schedule.group.append(request)
        else:
            launching.on_nccl(backend, [request], is_group=False)
    if name == "barrier" and not is_async:
        torch.cuda.current_stream(device).synchronize()  # which the sync debug mode sees
    return work


def _profiled(name: str, rank: int, peer: int | None, arguments: dict[str, Any]) -> Any:
    if not torch._C._autograd._profiler_enabled():
        return contextlib.nullcontext()
    inputs = [value for key, value in arguments.items() if re.match("input(?!_split)|tensors", key)]
    title = nccl_checks.profiled_as(name, rank, peer)
    return torch._C._profiler._RecordFunctionFast(title, tree_leaves(inputs))


def _kernel(name: str, *args: Any) -> Any:
    __tracebackhide__ = True
    schema = getattr(torch.ops.c10d, name).default._schema
    if not hasattr(Call, name):
        raise reporter.current().not_simulated(f"c10d::{name} on CUDA tensors")
    arguments = {each.name: each.default_value for each in schema.arguments}
    arguments.update(zip(arguments.copy(), args, strict=False))
    backend = backend_of(dist.ProcessGroup.unbox(arguments.pop("process_group")))
    work = _start(name, backend, arguments).boxed()
    return (args[0], work) if len(schema.returns) == 2 else work


def _is_nccl_alone(group: dist.ProcessGroup) -> bool:
    types = {device.type for device in group._device_types}
    return types == {"cuda"} and isinstance(backend_of(group), ProcessGroupNCCL)


def _carry_on_from_cpu(name: str) -> None:
    op = getattr(torch.ops.c10d, name).default
    original = torch.library.get_kernel(op, "CPU")
    position = [each.name for each in op._schema.arguments].index("process_group")

    def kernel(keys: torch.DispatchKeySet, *args: Any) -> Any:
        __tracebackhide__ = True
        carries_on = reporter.current().carries_on_after("device-mismatch")
        if carries_on and _is_nccl_alone(dist.ProcessGroup.unbox(args[position])):
            return _kernel(name, *args)
        return original.call_boxed(keys, *args)

    _registrations.impl(op, kernel, "CPU", with_keyset=True)


def install() -> None:
    keeps_going = reporter.current().settings.keep_going
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding
        for name in torch._C._dispatch_get_all_op_names():
            if name.startswith("c10d::") and name != "c10d::check_for_nan":
                kernel = functools.partial(_kernel, short := name.removeprefix("c10d::"))
                for key in (key for key in ("CUDA", "SparseCUDA") if has_kernel(name, key)):
                    _registrations.impl(name, kernel, key)
                if keeps_going and hasattr(Call, short) and short != "barrier":
                    _carry_on_from_cpu(short)
