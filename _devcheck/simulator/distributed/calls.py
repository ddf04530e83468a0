"""What each op of ``torch.ops.c10d`` does with its tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import native
from . import nccl_checks, steps, transfers
from .steps import Step, Transfer
from .transfers import in_memory_order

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

    def __init__(self, backend: Any, scope: native.AccessScope, is_on_own_lane: bool) -> None:
        self.backend, self.scope, self.is_on_own_lane = backend, scope, is_on_own_lane
        self.rank, self.size = backend.rank(), backend.size()

    def _view(self, tensor: Tensor, is_written: bool = False) -> Tensor:
        return self.scope.write(tensor) if is_written else self.scope.read(tensor)

    def _flat(self, tensor: Tensor, is_written: bool = False) -> Tensor:
        return in_memory_order(self._view(tensor, is_written))

    def _flats(self, tensors: Sequence[Tensor], is_written: bool = False) -> list[Tensor]:
        return [self._flat(tensor, is_written) for tensor in tensors]

    def _only(self, rank: int, view: Tensor) -> list[Tensor | None]:
        return [view if each == rank else None for each in range(self.size)]

    def _shares(self, whole: Tensor, share: Tensor, is_written: bool = False) -> Sequence[Tensor]:
        if whole.dtype != share.dtype:
            raise TypeError("input tensor must be the same type as the output tensor.")
        if whole.numel() != share.numel() * self.size:
            raise ValueError("one tensor must be the size of the other times the world size")
        return self._flat(whole, is_written).tensor_split(self.size)

    def _exchange(
        self, op: str, sends: Sequence[Tensor | None], outs: Sequence[Tensor | None]
    ) -> Step:
        post = functools.partial(transfers.exchange, self.backend, sends, outs)
        return steps.collective(self.backend, op, sends, outs, post)

    def _reduce(
        self, op: str, sends: Sequence[Tensor | None], out: Tensor | None, reduce_op: Any
    ) -> Step:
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

        op += "" if name in ("SUM", "PREMUL_SUM") else f" by {name}"
        return steps.collective(self.backend, op, sends, [out] * self.size, post)

    def allreduce_(self, tensors: list[Tensor], reduce_op: Any, **_: Any) -> list[Step]:
        views = [self._flat(tensor, True) for tensor in tensors]
        return [self._reduce("all_reduce", [view] * self.size, view, reduce_op) for view in views]

    allreduce_coalesced_ = allreduce_

    def reduce_(
        self, tensors: list[Tensor], reduce_op: Any, root_rank: int, **_: Any
    ) -> list[Step]:
        is_root = self.rank == root_rank
        view = self._flat(tensors[0], is_root)
        return [
            self._reduce(
                f"reduce to root {root_rank}",
                self._only(root_rank, view),
                view if is_root else None,
                reduce_op,
            )
        ]

    def _count_flat_copy(self, tensors: Sequence[Tensor]) -> None:
        # Of several shapes, each travels by itself. --keep-going lets CPU tensors through.
        if len({tensor.shape for tensor in tensors}) == 1 and tensors[0].is_cuda:
            native.count_briefly(tensors[0].device.index, tensors[0].nbytes * len(tensors))

    # PyTorch copies the members of this list and of allgather_'s, so they keep their own order.
    def reduce_scatter_(
        self,
        output_tensors: list[Tensor],
        input_tensors: list[list[Tensor]],
        reduce_op: Any,
        **_: Any,
    ) -> list[Step]:
        self._count_flat_copy(input_tensors[0])
        sends = list(map(self._view, input_tensors[0]))
        return [
            self._reduce("reduce_scatter", sends, self._view(output_tensors[0], True), reduce_op)
        ]

    def reduce_scatter_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor], reduce_op: Any, **_: Any
    ) -> list[Step]:
        return [
            self._reduce(
                "reduce_scatter", self._shares(whole, out), self._flat(out, True), reduce_op
            )
            for out, whole in zip(outputs, inputs, strict=True)
        ]

    def _reduce_scatter_base_(
        self, output_tensor: Tensor, input_tensor: Tensor, **rest: Any
    ) -> list[Step]:
        return self.reduce_scatter_tensor_coalesced_([output_tensor], [input_tensor], **rest)

    def broadcast_(self, tensors: list[Tensor], root_rank: int, **_: Any) -> list[Step]:
        is_root = self.rank == root_rank
        view = self._flat(tensors[0], not is_root)
        sends = [view if is_root and rank != root_rank else None for rank in range(self.size)]
        return [
            self._exchange(
                f"broadcast from root {root_rank}",
                sends,
                self._only(-1 if is_root else root_rank, view),
            )
        ]

    def allgather_(
        self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], **_: Any
    ) -> list[Step]:
        self._count_flat_copy(output_tensors[0])
        outs = [self._view(tensor, True) for tensor in output_tensors[0]]
        return [self._exchange("all_gather", [self._view(input_tensors[0])] * self.size, outs)]

    def allgather_into_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor], **_: Any
    ) -> list[Step]:
        return [
            self._exchange(
                "all_gather", [self._flat(share)] * self.size, self._shares(whole, share, True)
            )
            for whole, share in zip(outputs, inputs, strict=True)
        ]

    def _allgather_base_(self, output_tensor: Tensor, input_tensor: Tensor, **_: Any) -> list[Step]:
        return self.allgather_into_tensor_coalesced_([output_tensor], [input_tensor])

    def _gather(self, outs: Sequence[Tensor], share: Tensor, root_rank: int) -> list[Step]:
        sends = self._only(root_rank, self._flat(share))
        return [self._exchange(f"gather to root {root_rank}", sends, outs or [None] * self.size)]

    def gather_(
        self, output_tensors: list[Any], input_tensors: list[Tensor], root_rank: int, **_: Any
    ) -> list[Step]:
        outs = self._flats(output_tensors[0], True) if self.rank == root_rank else []
        return self._gather(outs, input_tensors[0], root_rank)

    def gather_into_tensor_(
        self, output_tensor: Tensor, input_tensor: Tensor, root_rank: int, **_: Any
    ) -> list[Step]:
        outs = self._shares(output_tensor, input_tensor, True) if self.rank == root_rank else []
        return self._gather(outs, input_tensor, root_rank)

    def scatter_(
        self, output_tensors: list[Tensor], input_tensors: list[Any], root_rank: int, **_: Any
    ) -> list[Step]:
        sends = self._flats(input_tensors[0]) if self.rank == root_rank else [None] * self.size
        return [
            self._exchange(
                f"scatter from root {root_rank}",
                sends,
                self._only(root_rank, self._flat(output_tensors[0], True)),
            )
        ]

    def alltoall_(
        self, output_tensors: Sequence[Tensor], input_tensors: Sequence[Tensor], **_: Any
    ) -> list[Step]:
        return [
            self._exchange(
                "all_to_all", self._flats(input_tensors), self._flats(output_tensors, True)
            )
        ]

    def alltoall_base_(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        **_: Any,
    ) -> list[Step]:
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
        return [self._exchange("all_to_all", sends, split(output, output_split_sizes, True))]

    def barrier(self, **_: Any) -> list[Step]:
        nothing = [None] * self.size
        return [
            steps.collective(
                self.backend, "barrier", nothing, nothing, lambda: self.backend.barrier().wait
            )
        ]

    def send(self, tensors: list[Tensor], dst: int, tag: int, **_: Any) -> list[Step]:
        view = self._flat(tensors[0])
        if hasattr(self.backend, "communicator"):
            return [Transfer(self.backend, dst, view, self.is_on_own_lane).send()]
        return [Step(functools.partial(transfers.send, self.backend, view, dst, tag))]

    def recv_(self, tensors: list[Tensor], src: int, tag: int, **_: Any) -> list[Step]:
        view = self._flat(tensors[0], True)
        if hasattr(self.backend, "communicator"):
            return [Transfer(self.backend, src, view, self.is_on_own_lane).receive()]
        return [Step(functools.partial(transfers.receive, self.backend, view, src, tag))]
