"""The CUDA kernels of ``torch.ops.c10d``. Each checks what NCCL checks, then exchanges bytes."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from _devcheck.blame.explainer import Operand

from .. import native
from ..errors import native_reports, reporter
from . import nccl_checks, transfers
from .backend import ProcessGroupNCCL, backend_of, schedule_of
from .ordering import COLLECTIVES, Piece, Span
from .transfers import Post, in_memory_order

_registrations = torch.library.Library("c10d", "IMPL")
_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(["SUM", "AVG", "PREMUL_SUM"], torch.add),
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class Call:
    """One call of a collective. The methods named after ops take the op's arguments by name.

    They take host views at once, so the work is on the memory that the tensors have now.
    """

    def __init__(self, backend: Any, door: native.Door) -> None:
        self.backend, self.door = backend, door
        self.rank, self.size = backend.rank(), backend.size()
        self.spans: list[Span] = []

    def _view(self, tensor: Tensor, is_written: bool = False) -> Tensor:
        view = self.door.write(tensor) if is_written else self.door.read(tensor)
        self.spans.append(Span.of(view, is_written))
        return view

    def _flat(self, tensor: Tensor, is_written: bool = False) -> Tensor:
        return in_memory_order(self._view(tensor, is_written))

    def _raw(self, tensors: Sequence[Tensor], is_written: bool = False) -> list[Tensor]:
        return [in_memory_order(self._view(tensor, is_written)) for tensor in tensors]

    def _only(self, rank: int, view: Tensor) -> list[Tensor | None]:
        return [view if each == rank else None for each in range(self.size)]

    def _shares(self, whole: Tensor, share: Tensor, is_written: bool = False) -> Sequence[Tensor]:
        if whole.dtype != share.dtype:
            raise TypeError("input tensor must be the same type as the output tensor.")
        if whole.numel() != share.numel() * self.size:
            raise ValueError("one tensor must be the size of the other times the world size")
        return self._flat(whole, is_written).tensor_split(self.size)

    def _exchange(self, sends: Sequence[Tensor | None], outs: Sequence[Tensor | None]) -> Post:
        return lambda: transfers.exchange(self.backend, sends, outs)

    def _reduce(self, sends: Sequence[Tensor | None], out: Tensor | None, reduce_op: Any) -> Post:
        name, factor = nccl_checks.reduction_of(reduce_op)
        scale = self._view(factor).reshape(()) if isinstance(factor, Tensor) else factor

        def combine(parts: list[Tensor]) -> None:
            assert out is not None
            is_narrow = out.is_floating_point() and out.itemsize < 4
            total = functools.reduce(_COMBINE[name], (p.float() if is_narrow else p for p in parts))
            if name == "AVG":
                is_integer = not (out.is_floating_point() or out.is_complex())
                total = total.div(self.size, rounding_mode="trunc" if is_integer else None)
            out.copy_(total)

        def post() -> transfers.Finish:
            scaled = [s * scale if name == "PREMUL_SUM" and s is not None else s for s in sends]
            return transfers.exchange(self.backend, scaled, [out] * self.size, combine)

        return post

    def allreduce_(self, tensors: list[Tensor], reduce_op: Any, **_: Any) -> list[Post]:
        views = [self._flat(tensor, True) for tensor in tensors]
        return [self._reduce([view] * self.size, view, reduce_op) for view in views]

    allreduce_coalesced_ = allreduce_

    def reduce_(
        self, tensors: list[Tensor], reduce_op: Any, root_rank: int, **_: Any
    ) -> list[Post]:
        is_root = self.rank == root_rank
        view = self._flat(tensors[0], is_root)
        return [self._reduce(self._only(root_rank, view), view if is_root else None, reduce_op)]

    # PyTorch copies the members of this list and of allgather_'s, so they keep their own order.
    def reduce_scatter_(
        self,
        output_tensors: list[Tensor],
        input_tensors: list[list[Tensor]],
        reduce_op: Any,
        **_: Any,
    ) -> list[Post]:
        sends = list(map(self._view, input_tensors[0]))
        return [self._reduce(sends, self._view(output_tensors[0], True), reduce_op)]

    def reduce_scatter_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor], reduce_op: Any, **_: Any
    ) -> list[Post]:
        return [
            self._reduce(self._shares(whole, out), self._raw([out], True)[0], reduce_op)
            for out, whole in zip(outputs, inputs, strict=True)
        ]

    def _reduce_scatter_base_(
        self, output_tensor: Tensor, input_tensor: Tensor, **rest: Any
    ) -> list[Post]:
        return self.reduce_scatter_tensor_coalesced_([output_tensor], [input_tensor], **rest)

    def broadcast_(self, tensors: list[Tensor], root_rank: int, **_: Any) -> list[Post]:
        is_root = self.rank == root_rank
        view = self._flat(tensors[0], not is_root)
        sends = [view if is_root and rank != root_rank else None for rank in range(self.size)]
        return [self._exchange(sends, self._only(-1 if is_root else root_rank, view))]

    def allgather_(
        self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], **_: Any
    ) -> list[Post]:
        outs = [self._view(tensor, True) for tensor in output_tensors[0]]
        return [self._exchange([self._view(input_tensors[0])] * self.size, outs)]

    def allgather_into_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor], **_: Any
    ) -> list[Post]:
        return [
            self._exchange(self._raw([share]) * self.size, self._shares(whole, share, True))
            for whole, share in zip(outputs, inputs, strict=True)
        ]

    def _allgather_base_(self, output_tensor: Tensor, input_tensor: Tensor, **_: Any) -> list[Post]:
        return self.allgather_into_tensor_coalesced_([output_tensor], [input_tensor])

    def _gather(self, outs: Sequence[Tensor], share: Tensor, root_rank: int) -> list[Post]:
        sends = self._only(root_rank, self._raw([share])[0])
        return [self._exchange(sends, outs or [None] * self.size)]

    def gather_(
        self, output_tensors: list[Any], input_tensors: list[Tensor], root_rank: int, **_: Any
    ) -> list[Post]:
        outs = self._raw(output_tensors[0], True) if self.rank == root_rank else []
        return self._gather(outs, input_tensors[0], root_rank)

    def gather_into_tensor_(
        self, output_tensor: Tensor, input_tensor: Tensor, root_rank: int, **_: Any
    ) -> list[Post]:
        outs = self._shares(output_tensor, input_tensor, True) if self.rank == root_rank else []
        return self._gather(outs, input_tensor, root_rank)

    def scatter_(
        self, output_tensors: list[Tensor], input_tensors: list[Any], root_rank: int, **_: Any
    ) -> list[Post]:
        sends = self._raw(input_tensors[0]) if self.rank == root_rank else [None] * self.size
        return [self._exchange(sends, self._only(root_rank, self._raw(output_tensors, True)[0]))]

    def alltoall_(
        self, output_tensors: Sequence[Tensor], input_tensors: Sequence[Tensor], **_: Any
    ) -> list[Post]:
        return [self._exchange(self._raw(input_tensors), self._raw(output_tensors, True))]

    def alltoall_base_(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        **_: Any,
    ) -> list[Post]:
        def split(tensor: Tensor, sizes: list[int], is_written: bool) -> Sequence[Tensor]:
            if not sizes and len(tensor) % self.size:
                raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
            if sizes and len(sizes) != self.size:
                raise RuntimeError("Number of tensor splits not equal to group size")
            if sizes and sum(sizes) != len(tensor):
                raise RuntimeError("Split sizes doesn't match total dim 0 size")
            rows = self._flat(tensor, is_written).view(tensor.shape)
            return rows.split(sizes or [len(tensor) // self.size] * self.size)

        sends = split(input, input_split_sizes, False)
        return [self._exchange(sends, split(output, output_split_sizes, True))]

    def barrier(self, **_: Any) -> list[Post]:
        return [lambda: self.backend.barrier().wait]

    def send(self, tensors: list[Tensor], dst: int, tag: int, **_: Any) -> list[Post]:
        return [functools.partial(transfers.send, self.backend, self._raw(tensors)[0], dst, tag)]

    def recv_(self, tensors: list[Tensor], src: int, tag: int, **_: Any) -> list[Post]:
        view = self._raw(tensors, True)[0]
        return [functools.partial(transfers.receive, self.backend, view, src, tag)]


def _admit(op: str, backend: Any, arguments: dict[str, Any], peer: int | None) -> torch.device:
    """Raise what NCCL raises for these tensors, and return their device."""
    named = [(name, leaf) for name, value in arguments.items() for leaf in tree_leaves(value)]
    tensors = [(name, leaf) for name, leaf in named if isinstance(leaf, Tensor)]
    device = next(tensor.device for _, tensor in tensors if tensor.is_cuda)
    if op == "c10d::barrier":  # whose tensor only selects this kernel
        return device
    operands = [Operand(name, t, misplaced=t.device != device) for name, t in tensors]
    if any(operand.misplaced for operand in operands):
        native_reports.misplaced_call(op, operands, "Tensors must be CUDA and dense, on one GPU")
    if isinstance(backend, ProcessGroupNCCL):
        nccl_checks.check(op.removeprefix("c10d::"), arguments, backend.size())
        backend.communicator.join(device, op, peer)
    elif any(tensor.layout != torch.strided for _, tensor in tensors):
        raise reporter.current().not_simulated("a sparse CUDA tensor in a gloo collective")
    return device


def _start(name: str, backend: Any, arguments: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    op, source, peer = f"c10d::{name}", arguments.get("src"), arguments.get("dst")
    peer = source if peer is None else peer
    if peer == backend.rank():
        raise reporter.current().not_simulated("a rank sending to itself")
    is_nccl, device = isinstance(backend, ProcessGroupNCCL), _admit(op, backend, arguments, peer)
    if peer is not None and is_nccl:
        arguments["tag"] = 0  # NCCL has no tags
    event: Any = contextlib.nullcontext()
    if is_nccl and torch._C._autograd._profiler_enabled():
        inputs = [
            value for key, value in arguments.items() if re.match("input(?!_split)|tensors", key)
        ]
        title = nccl_checks.profiled_as(name, backend.rank(), peer)
        event = torch._C._profiler._RecordFunctionFast(title, tree_leaves(inputs))
    with event, native.Door(op, device) as door:
        call = Call(backend, door)
        posts = getattr(call, name)(**arguments)
        outputs = tree_leaves(next(iter(arguments.values())))
        work = native.begin_work(door, call.rank, source, outputs)
        site = native.current_site()
        piece = Piece(
            f"{op}, called at {site[0]}:{site[1]}," if site else op,
            COLLECTIVES if peer is None else (name, peer, arguments["tag"]),
            work,
            posts,
            call.spans,
        )
        blocks = not arguments.get("async_op", True)
        schedule_of(backend).submit(piece, is_quick=name == "send", blocks=blocks)
        door.rerun_with(lambda: _start(name, backend, arguments).wait())
    if is_nccl and name == "barrier" and blocks:
        torch.cuda.current_stream(device).synchronize()  # which the sync debug mode sees
    return work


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


def install() -> None:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about overriding
        for name in torch._C._dispatch_get_all_op_names():
            if name.startswith("c10d::") and name != "c10d::check_for_nan":
                kernel = functools.partial(_kernel, name.removeprefix("c10d::"))
                for key in (key for key in ("CUDA", "SparseCUDA") if has_kernel(name, key)):
                    _registrations.impl(name, kernel, key)
