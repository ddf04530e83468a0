"""The CUDA kernels of ``torch.ops.c10d``. Each checks what NCCL checks, then exchanges bytes."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from _devcheck.blame.explainer import Operand

from ..errors import native_reports, reporter
from ..native import native
from . import transfers
from .backend import ProcessGroupNCCL, backend_of

Step = tuple[Any, transfers.Finish]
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
    """One call of a collective. The methods named after ops take the op's arguments by name."""

    def __init__(self, op: str, group: Any) -> None:
        self.op = op
        self.backend = backend_of(dist.ProcessGroup.unbox(group))
        self.rank, self.size = self.backend.rank(), self.backend.size()
        self.is_nccl = isinstance(self.backend, ProcessGroupNCCL)

    def admit(self, arguments: dict[str, Any], peer: int | None) -> None:
        named = [(name, leaf) for name, value in arguments.items() for leaf in tree_leaves(value)]
        tensors = [(name, leaf) for name, leaf in named if isinstance(leaf, Tensor)]
        device = next(tensor.device for _, tensor in tensors if tensor.is_cuda)
        operands = [Operand(name, t, misplaced=t.device != device) for name, t in tensors]
        if any(operand.misplaced for operand in operands):
            native_reports.misplaced_call(
                self.op, operands, "Tensors must be CUDA and dense, on one GPU"
            )
        if any(tensor.layout != torch.strided for _, tensor in tensors):
            if self.is_nccl:
                raise ValueError("Tensors must be CUDA and dense")
            raise reporter.not_simulated("a sparse CUDA tensor in a gloo collective")
        if self.is_nccl:
            self.backend.communicator.join(device, self.op, peer)

    def _dense(self, tensor: Tensor) -> Tensor:
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        if self.is_nccl and not native.host_view(tensor).permute(order).is_contiguous():
            raise ValueError("Tensors must be contiguous")
        return tensor

    def _only(self, rank: int, tensor: Tensor) -> list[Tensor | None]:
        return [tensor if each == rank else None for each in range(self.size)]

    def _shares(self, whole: Tensor, share: Tensor) -> Sequence[Tensor]:
        if whole.dtype != share.dtype:
            raise TypeError("input tensor must be the same type as the output tensor.")
        if whole.numel() != share.numel() * self.size:
            raise ValueError("one tensor must be the size of the other times the world size")
        host = native.host_view(self._dense(whole))
        return host.as_strided((self.size, share.numel()), (share.numel(), 1)).unbind()

    def _reduce(self, sends: Sequence[Tensor | None], out: Tensor | None, reduce_op: Any) -> Step:
        kind, factor = native.unbox_reduce_op(reduce_op).__getstate__()
        name = dist.ReduceOp.RedOpType(int(kind)).name
        if self.is_nccl and name.startswith("B"):
            raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
        if name == "PREMUL_SUM":
            scale = native.host_view(factor).reshape(()) if isinstance(factor, Tensor) else factor
            sends = [each if each is None else native.host_view(each) * scale for each in sends]

        def combine(parts: list[Tensor]) -> None:
            assert out is not None
            is_narrow = out.is_floating_point() and out.itemsize < 4
            total = functools.reduce(_COMBINE[name], (p.float() if is_narrow else p for p in parts))
            transfers.write(out, total / self.size if name == "AVG" else total)

        return transfers.exchange(self.backend, sends, [out] * self.size, combine)

    def allreduce_(self, tensors: list[Tensor], reduce_op: Any, **_: Any) -> list[Step]:
        return [self._reduce([self._dense(t)] * self.size, t, reduce_op) for t in tensors]

    allreduce_coalesced_ = allreduce_

    def reduce_(
        self, tensors: list[Tensor], reduce_op: Any, root_rank: int, **_: Any
    ) -> list[Step]:
        out = tensors[0] if self.rank == root_rank else None
        return [self._reduce(self._only(root_rank, self._dense(tensors[0])), out, reduce_op)]

    def reduce_scatter_(
        self,
        output_tensors: list[Tensor],
        input_tensors: list[list[Tensor]],
        reduce_op: Any,
        **_: Any,
    ) -> list[Step]:
        return [self._reduce(input_tensors[0], self._dense(output_tensors[0]), reduce_op)]

    def reduce_scatter_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor], reduce_op: Any, **_: Any
    ) -> list[Step]:
        pairs = zip(outputs, inputs, strict=True)
        return [self._reduce(self._shares(whole, out), out, reduce_op) for out, whole in pairs]

    def _reduce_scatter_base_(
        self, output_tensor: Tensor, input_tensor: Tensor, **rest: Any
    ) -> list[Step]:
        return self.reduce_scatter_tensor_coalesced_([output_tensor], [input_tensor], **rest)

    def broadcast_(self, tensors: list[Tensor], root_rank: int, **_: Any) -> list[Step]:
        tensor, is_root = self._dense(tensors[0]), self.rank == root_rank
        sends = [tensor if is_root and rank != root_rank else None for rank in range(self.size)]
        return [
            transfers.exchange(
                self.backend, sends, self._only(-1 if is_root else root_rank, tensor)
            )
        ]

    def allgather_(
        self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], **_: Any
    ) -> list[Step]:
        return [
            transfers.exchange(
                self.backend, [self._dense(input_tensors[0])] * self.size, output_tensors[0]
            )
        ]

    def allgather_into_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor], **_: Any
    ) -> list[Step]:
        return [
            transfers.exchange(self.backend, [share] * self.size, self._shares(whole, share))
            for whole, share in zip(outputs, inputs, strict=True)
        ]

    def _allgather_base_(self, output_tensor: Tensor, input_tensor: Tensor, **_: Any) -> list[Step]:
        return self.allgather_into_tensor_coalesced_([output_tensor], [input_tensor])

    def gather_(
        self, output_tensors: list[Any], input_tensors: list[Tensor], root_rank: int, **_: Any
    ) -> list[Step]:
        models = output_tensors[0] if self.rank == root_rank else [None] * self.size
        return [transfers.exchange(self.backend, self._only(root_rank, input_tensors[0]), models)]

    def gather_into_tensor_(
        self, output_tensor: Tensor, input_tensor: Tensor, root_rank: int, **_: Any
    ) -> list[Step]:
        shares = self._shares(output_tensor, input_tensor) if self.rank == root_rank else ()
        return self.gather_([shares], [input_tensor], root_rank)

    def scatter_(
        self, output_tensors: list[Tensor], input_tensors: list[Any], root_rank: int, **_: Any
    ) -> list[Step]:
        sends = input_tensors[0] if self.rank == root_rank else [None] * self.size
        return [transfers.exchange(self.backend, sends, self._only(root_rank, output_tensors[0]))]

    def alltoall_(
        self, output_tensors: Sequence[Tensor], input_tensors: Sequence[Tensor], **_: Any
    ) -> list[Step]:
        return [transfers.exchange(self.backend, input_tensors, output_tensors)]

    def alltoall_base_(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        **_: Any,
    ) -> list[Step]:
        def split(tensor: Tensor, sizes: list[int]) -> Sequence[Tensor]:
            if not sizes and len(tensor) % self.size:
                raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
            host = native.host_view(self._dense(tensor))
            return host.split(sizes or [len(tensor) // self.size] * self.size)

        return self.alltoall_(split(output, output_split_sizes), split(input, input_split_sizes))

    def barrier(self, **_: Any) -> list[Step]:
        return [(self.backend.barrier(), lambda: None)]

    def send(self, tensors: list[Tensor], dst: int, tag: int, **_: Any) -> list[Step]:
        # NCCL's send does not hold the host until the peer receives, and gloo's does.
        data = transfers.as_bytes(tensors[0]).clone()
        sending = self.backend.send([data], dst, 0 if self.is_nccl else tag)  # NCCL has no tags
        transfers.handle(self.backend, [(sending, lambda: None)], [], in_background=True)
        return []

    def recv_(self, tensors: list[Tensor], src: int, tag: int, **_: Any) -> list[Step]:
        data = torch.empty(tensors[0].nbytes, dtype=torch.uint8, device="cpu")
        receiving = self.backend.recv([data], src, 0 if self.is_nccl else tag)
        return [
            (receiving, lambda: transfers.write(tensors[0], transfers.from_bytes(data, tensors[0])))
        ]


def _kernel(name: str, *args: Any) -> Any:
    __tracebackhide__ = True
    op = getattr(torch.ops.c10d, name).default
    schema = op._schema
    if not hasattr(Call, name):
        raise reporter.not_simulated(f"{op.name()} on CUDA tensors")
    arguments = {each.name: each.default_value for each in schema.arguments}
    arguments.update(zip(arguments.copy(), args, strict=False))
    call = Call(op.name(), arguments.pop("process_group"))
    peer = arguments.get("dst", arguments.get("src"))
    if peer == call.rank:
        raise reporter.not_simulated("a rank sending to itself")
    if name != "barrier":  # whose tensor only selects this kernel
        call.admit(arguments, peer)
    steps = getattr(call, name)(**arguments)
    in_background = bool(steps and arguments.get("async_op", True))
    work = transfers.handle(call.backend, steps, tree_leaves(args[0]), in_background)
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
