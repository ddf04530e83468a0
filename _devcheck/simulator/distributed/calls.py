"""What each op of ``torch.ops.c10d`` does with its tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import native
from . import absent, nccl_checks, steps, transfers
from .steps import Route, Step, Transfer
from .transfers import Finish, Parts, in_memory_order

_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(["SUM", "AVG", "PREMUL_SUM"], torch.add),
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def _repeated(name: str, part: Tensor, count: int) -> Tensor:
    """What `count` ranks that each have `part` reduce it to."""
    if count == 1 or (part.dtype == torch.bool and name != "BXOR"):
        return part
    if name == "BXOR":
        return part if count % 2 else torch.zeros_like(part)
    return (
        part * count if _COMBINE[name] is torch.add else part**count if name == "PRODUCT" else part
    )


class Call:
    """One call of a collective. The methods named after ops take the op's arguments by name.

    They take host views at once, so the work is on the memory that the tensors have now.
    """

    def __init__(self, route: Route, scope: native.AccessScope | None) -> None:
        """There is no scope for CPU tensors."""
        self.route, self.scope, self.members = route, scope, route.group.members
        self.rank, self.size = route.group.rank, route.group.size

    def _view(self, tensor: Tensor, is_written: bool = False) -> Tensor:
        if self.scope is None:
            return tensor.data
        return self.scope.write(tensor) if is_written else self.scope.read(tensor)

    def _flat(self, tensor: Tensor, is_written: bool = False) -> Tensor:
        return in_memory_order(self._view(tensor, is_written))

    def _flats(self, tensors: Sequence[Tensor], is_written: bool = False) -> list[Tensor]:
        return [self._flat(tensor, is_written) for tensor in tensors]

    def _only(self, rank: int | None, view: Tensor) -> Parts:
        parts: list[Tensor | None] = [None] * self.size
        if rank is not None:
            parts[rank] = view
        return parts

    def _rows(self, whole: Tensor, is_written: bool) -> Parts:
        flat = self._flat(whole, is_written)
        if flat.dim() > 1:  # it has gaps
            return flat.tensor_split(self.size)
        return flat.unflatten(0, (self.size, len(flat) // self.size))

    def _shares(self, whole: Tensor, share: Tensor, is_written: bool = False) -> Parts:
        if whole.dtype != share.dtype:
            raise TypeError("input tensor must be the same type as the output tensor.")
        if whole.numel() != share.numel() * self.size:
            raise ValueError("one tensor must be the size of the other times the world size")
        return self._rows(whole, is_written)

    def _check_lengths(self, *sides: Parts) -> None:
        if any(len(side) != self.size for side in sides):
            raise ValueError(f"a list must have one tensor for each of the {self.size} ranks")

    def _exchange(self, op: str, sends: Parts, outs: Parts) -> Step:
        self._check_lengths(sends, outs)

        def post() -> Finish:
            arrival = transfers.exchange(self.route.transport, sends, outs)
            return lambda: transfers.store(arrival(), outs, self.members)

        return steps.collective(self.route, op, sends, outs, post)

    def _reduce(self, op: str, sends: Parts, out: Tensor | None, reduce_op: Any) -> Step:
        self._check_lengths(sends)
        name, factor = nccl_checks.reduction_of(reduce_op)
        scale = self._view(factor).reshape(()) if isinstance(factor, Tensor) else factor
        outs = [out] * self.size

        def combine(parts: dict[int, Tensor]) -> None:
            if out is None:
                return
            is_narrow = out.is_floating_point() and out.itemsize < 4
            terms = (
                _repeated(name, part.float() if is_narrow else part, self.members.weights[rank])
                for rank, part in parts.items()
            )
            total = functools.reduce(_COMBINE[name], terms)
            if name == "AVG":
                is_integer = not (out.is_floating_point() or out.is_complex())
                total = total.div(self.size, rounding_mode="trunc" if is_integer else None)
            out.copy_(total)

        def post() -> Finish:
            scaled: list[Tensor | None] = [None] * self.size
            for rank in self.members.played:
                part = sends[rank]
                scaled[rank] = part * scale if name == "PREMUL_SUM" and part is not None else part
            arrival = transfers.exchange(self.route.transport, scaled, outs)
            return lambda: combine(arrival())

        op += "" if name in ("SUM", "PREMUL_SUM") else f" by {name}"
        return steps.collective(self.route, op, sends, outs, post)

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
        if (source := self.members.mirror(root_rank)) != root_rank:
            absent.note_root(self.route.group, root_rank, tensors[0])
        is_source = self.rank == source
        view = self._flat(tensors[0], self.rank != root_rank)
        sends: list[Tensor | None] = [view if is_source else None] * self.size
        sends[source] = None
        outs = self._only(None if is_source else source, view)
        return [self._exchange(f"broadcast from root {root_rank}", sends, outs)]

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

    def _gather(self, outs: Parts, share: Tensor, root_rank: int) -> list[Step]:
        sends = self._only(root_rank, self._flat(share))
        outs = outs if self.rank == root_rank else [None] * self.size
        return [self._exchange(f"gather to root {root_rank}", sends, outs)]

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
        out = self._flat(output_tensors[0], True)
        step = self._exchange(f"scatter from root {root_rank}", sends, self._only(root_rank, out))
        if self.members.is_played(root_rank):
            return [step]
        absent.note_root(self.route.group, root_rank, out)
        return [step, Step(lambda: functools.partial(transfers.make_up, out))]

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
        def split(tensor: Tensor, sizes: list[int], is_written: bool) -> Parts:
            if not sizes and len(tensor) % self.size:
                raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
            if sizes and len(sizes) != self.size:
                raise RuntimeError("Number of tensor splits not equal to group size")
            if sizes and sum(sizes) != len(tensor):
                raise RuntimeError("Split sizes doesn't match total dim 0 size")
            if not sizes:
                return self._rows(tensor, is_written)
            return self._flat(tensor, is_written).view(tensor.shape).split(sizes)

        sends = split(input, input_split_sizes, False)
        return [self._exchange("all_to_all", sends, split(output, output_split_sizes, True))]

    def barrier(self, **_: Any) -> list[Step]:
        nothing = [None] * self.size
        barrier = self.route.transport.barrier
        return [steps.collective(self.route, "barrier", nothing, nothing, barrier)]

    def send(self, tensors: list[Tensor], dst: int, tag: int, **_: Any) -> list[Step]:
        return [Transfer(self.route, dst, self._flat(tensors[0]), tag).send()]

    def recv_(self, tensors: list[Tensor], src: int, tag: int, **_: Any) -> list[Step]:
        return [Transfer(self.route, src, self._flat(tensors[0], True), tag).receive()]
