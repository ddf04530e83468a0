"""What ProcessGroupNCCL demands of a call's arguments, and the name under which it profiles it."""

import dataclasses
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_leaves

from _devcheck.support.names import cxx_name

from .. import native
from ..errors import reporter
from ..errors.unsupported_calls import refuse
from .transfers import is_dense

_DTYPES = (
    "Bool Byte Char Int Long Half BFloat16 Float Double "
    "Float8_e4m3fn Float8_e5m2 Float8_e4m3fnuz Float8_e5m2fnuz"
)
_UNREDUCIBLE = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu)
_NO_SUCH_DTYPE = TypeError, "Input tensor data type is not supported for NCCL process group: {}"
_UNCONVERTIBLE = RuntimeError, "Unconvertible NCCL type {}"

_ONE_TENSOR = "Expecting one tensor only but got multiple"
_NO_FLOAT8 = "FP8 reduction support begins with sm90 capable devices."
_MISSING = {
    "recv_any_source_": (
        "recvAnysource",
        "name the sender with src=, or use a gloo group",
    ),
    "allgather_coalesced_": ("allgather_coalesced", "call all_gather for each tensor"),
}


@dataclasses.dataclass(frozen=True)
class _Op:
    title: str
    contiguous: tuple[str, ...] = ()  # the arguments that must be
    bad_dtype: tuple[type[Exception], str] | None = _NO_SUCH_DTYPE
    takes_complex: bool = False


_OPS = {
    "allreduce_": _Op("all_reduce", ("tensors",), takes_complex=True),
    "allreduce_coalesced_": _Op("allreduce_coalesced"),
    "broadcast_": _Op("broadcast", ("tensors",), takes_complex=True),
    "reduce_": _Op("reduce", ("tensors",), takes_complex=True),
    "allgather_": _Op("all_gather", ("input_tensors",)),
    "_allgather_base_": _Op("_all_gather_base", ("input_tensor", "output_tensor")),
    "allgather_into_tensor_coalesced_": _Op("all_gather_into_tensor_coalesced"),
    "reduce_scatter_": _Op("reduce_scatter", ("output_tensors",)),
    "_reduce_scatter_base_": _Op("_reduce_scatter_base"),
    "reduce_scatter_tensor_coalesced_": _Op("reduce_scatter_tensor_coalesced"),
    "alltoall_": _Op("all_to_all", ("output_tensors", "input_tensors"), _UNCONVERTIBLE),
    "alltoall_base_": _Op("all_to_all", ("output", "input"), _UNCONVERTIBLE),
    "gather_": _Op("gather", ("input_tensors",), _UNCONVERTIBLE),
    "gather_into_tensor_": _Op("gather", ("input_tensor",), _UNCONVERTIBLE),
    "scatter_": _Op("scatter", bad_dtype=None),
    "send": _Op("send {rank}->{peer}"),
    "recv_": _Op("recv {rank}<-{peer}"),
    "barrier": _Op("all_reduce_barrier", bad_dtype=None),
}


def title_of(name: str) -> str:
    return _OPS[name].title.strip("_").partition(" ")[0].removeprefix("all_reduce_")


def profiled_as(name: str, rank: int, peer: int | None) -> str:
    return "nccl:" + _OPS[name].title.format(rank=rank, peer=peer)


def reduction_of(boxed: Any) -> tuple[str, Any]:
    """A ReduceOp's name, and PREMUL_SUM's factor."""
    unboxed: Any = native.unbox_reduce_op(boxed)
    kind, factor = unboxed.__getstate__()
    return dist.ReduceOp.RedOpType(int(kind)).name, factor


@dataclasses.dataclass(frozen=True)
class _Checks:
    name: str
    arguments: dict[str, Any]
    size: int

    def refuse(
        self, exception: type[Exception], words: str, hint: str, kind: str = "call"
    ) -> NoReturn:
        __tracebackhide__ = True
        refuse(f"c10d::{self.name}", words, hint, kind=f"unsupported-{kind}", exception=exception)

    def tensors(self, *names: str) -> list[Tensor]:
        leaves = tree_leaves([self.arguments[name] for name in names])
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    def layouts(self) -> None:
        hint = "NCCL takes an address and a count; pass tensor.contiguous(), and copy a result back"
        if any(tensor.layout != torch.strided for tensor in self.tensors(*self.arguments)):
            self.refuse(ValueError, "Tensors must be CUDA and dense", "pass tensor.to_dense()")
        for tensor in self.tensors(*_OPS[self.name].contiguous):
            if not tensor.is_contiguous(memory_format=suggest_memory_format(tensor)):
                self.refuse(ValueError, "Tensors must be contiguous", hint)
        subject = {
            "send": "Tensors for P2P",
            "recv_": "Tensors for P2P",
            "allreduce_coalesced_": "Tensors",
        }
        if self.name in subject and not all(map(is_dense, self.tensors("tensors"))):
            self.refuse(ValueError, f"{subject[self.name]} must be non-overlapping and dense", hint)

    def lists(self) -> None:
        root = self.arguments.get("root_rank", 0)
        if root not in range(self.size):
            is_nccls = self.name in ("broadcast_", "reduce_")  # PyTorch checks the others
            exception = dist.DistBackendError if is_nccls else ValueError
            self.refuse(exception, f"invalid root rank: {root}", "name a rank of the group")
        if self.name != "allreduce_coalesced_" and len(self.arguments.get("tensors", [0])) != 1:
            self.refuse(RuntimeError, _ONE_TENSOR, "make one call for each tensor")

    def shares(self) -> None:
        if self.name not in ("_allgather_base_", "_reduce_scatter_base_"):
            return
        out, given = self.tensors("output_tensor", "input_tensor")
        gathers = self.name == "_allgather_base_"
        if out.dtype != given.dtype:
            words = (
                "output tensor must have the same type as input tensor"
                if gathers
                else "input tensor must be the same type as the output tensor."
            )
            self.refuse(TypeError, words, "convert one to the other's dtype", "dtype")
        whole, share = (out, given) if gathers else (given, out)
        if whole.numel() != share.numel() * self.size:
            words = (
                "output tensor size must be equal to world_size times input tensor size"
                if gathers
                else "input tensor must be the same size as output size times world size"
            )
            self.refuse(ValueError, words, f"the whole needs {share.numel() * self.size} elements")

    def reduction(self, dtype: torch.dtype) -> None:
        kind, _ = reduction_of(self.arguments["reduce_op"])
        if dtype in _UNREDUCIBLE and self.name != "reduce_":
            words = "Unsupported Float8 type for NCCL reduction"
            self.refuse(RuntimeError, words, "reduce in a wider dtype", "dtype")
        gpu, is_empty = (
            reporter.current().settings.profile,
            not self.tensors(*self.arguments)[0].numel(),
        )
        if dtype in (torch.float8_e4m3fn, torch.float8_e5m2) and gpu.sm < 90 and not is_empty:
            words = "NCCL error: invalid argument\n" + _NO_FLOAT8
            problem = f"NCCL reduces float8 only from Hopper on, and not on the {gpu.label}"
            hint, kind = "reduce in a wider dtype", "unsupported-dtype"
            refuse(f"c10d::{self.name}", words, hint, problem, kind, dist.DistBackendError)
        if kind == "AVG" and dtype == torch.bool:
            words = "Cannot use ReduceOp.AVG with boolean inputs"
            self.refuse(TypeError, words, "convert to a floating dtype", "dtype")
        if kind == "PREMUL_SUM" and not (dtype.to_real().is_floating_point and dtype.itemsize > 1):
            words = "PreMulSum Data type must be half, float, bfloat16 or double"
            self.refuse(TypeError, words, "convert to a floating dtype", "dtype")
        if kind in ("BAND", "BOR", "BXOR"):
            words = f"Cannot use ReduceOp.{kind} with NCCL"
            self.refuse(ValueError, words, "use MIN or MAX for flags, or a gloo group")

    def dtypes(self) -> None:
        op, dtype = _OPS[self.name], self.tensors(*self.arguments)[0].dtype
        if "reduce_op" in self.arguments:
            self.reduction(dtype)
        name = cxx_name(dtype.to_real() if op.takes_complex else dtype)
        if op.bad_dtype and name not in _DTYPES.split():
            exception, words = op.bad_dtype
            hint = "convert to a dtype that NCCL has, or move the bytes with .view(torch.uint8)"
            self.refuse(exception, words.format(name), hint, "dtype")


def check_op(name: str) -> None:
    __tracebackhide__ = True
    if name in _MISSING:
        words = f"ProcessGroupNCCL does not support {_MISSING[name][0]}"
        refuse(f"c10d::{name}", words, _MISSING[name][1], exception=NotImplementedError)


def check(name: str, arguments: dict[str, Any], size: int) -> None:
    __tracebackhide__ = True
    checks = _Checks(name, arguments, size)
    checks.lists()
    checks.layouts()
    checks.shares()
    checks.dtypes()
