"""Watching a call's kernels under the referee, and trying each on the CPU too."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from _devcheck.simulator.rules import native_functions, table
from _devcheck.support import torch_releases
from _devcheck.support.names import cxx_name

from .batches import Record
from .calls import Call
from .verdicts import first_line

FUNCTIONS = native_functions.read()
RULES = table.derive(FUNCTIONS, torch_releases.nearest_swept(), {})
_KEYS = ("NestedTensorCUDA", "SparseCsrCUDA", "SparseCUDA", "CUDA")  # by priority
_NUMBERED_OPTIONS = ("mode", "reduction", "interpolation_mode")


def families() -> dict[str, str]:
    """An op's in-place and `out=` forms have its kernel, and so its verdicts."""

    def family(function: native_functions.Function) -> str:
        positional, _, named = function.arguments.removesuffix(")").partition("*")
        inputs = positional + " " + re.sub(r"Tensor\(.!\)\S* \w+", "", named)
        return " ".join(
            [function.base_name, *re.findall(r"\w+", re.sub(r"\(.*?\)|=[^ ]*", "", inputs))]
        )

    return {name: family(FUNCTIONS[name]) for name in RULES}


def _key_of(tensor: Tensor) -> str:
    layouts = {torch.strided: "CUDA", torch.sparse_coo: "SparseCUDA"}
    return "NestedTensorCUDA" if tensor.is_nested else layouts.get(tensor.layout, "SparseCsrCUDA")


def _dtype_of(value: Any) -> str | None:
    if isinstance(value, torch.dtype):
        return cxx_name(value)
    found = {cxx_name(each.dtype) for each in tree_leaves(value) if isinstance(each, Tensor)}
    return "mixed" if len(found) > 1 else next(iter(found), None)


def _promoted(values: list[Any]) -> str:
    operands = [each for each in values if isinstance(each, Tensor | int | float | complex)]

    def promote(left: Any, right: Any) -> Tensor:
        dims = max(getattr(each, "ndim", 0) > 0 for each in (left, right))
        return torch.empty([1] * dims, dtype=torch.result_type(left, right), device="meta")

    try:
        return cxx_name(functools.reduce(promote, operands).dtype)
    except (RuntimeError, AttributeError):
        return "mixed"


def _describe(op: Any, name: str, values: dict[str, Any]) -> Record:
    """As csrc/sim/calls/verdicts.cpp sees a call; verdicts.tsv explains the words."""
    inputs = [each for each in op._schema.arguments if not each.is_out]
    kinds = {each.name: str(each.real_type) for each in inputs}
    typed = [n for n, kind in kinds.items() if "ScalarType" in kind or "Tensor" in kind]
    typed = [n for n in typed if kinds[n] != "List[Optional[Tensor]]"]
    typed = typed or [each.name for each in op._schema.arguments if each.is_out]
    if RULES[name].promotes:
        dtypes = [_promoted([values[n] for n in typed])]
    else:
        dtypes = [_dtype_of(values[n]) for n in typed]
    first = next(filter(None, dtypes), cxx_name(torch.get_default_dtype()))

    options = {}
    for argument, kind in kinds.items():
        value = values[argument]
        if value is not None and kind in ("number", "Optional[number]"):
            options[argument] = type(value).__name__
        elif value is None or isinstance(value, str | bool) or argument in _NUMBERED_OPTIONS:
            options[argument] = str(value)
        elif "Optional" in kind:
            options[argument] = "given"
    dim, lead, size = values.get("dim"), values.get(next(iter(kinds), "")), "many"
    if any(values[n].numel() == 0 for n in kinds if isinstance(values[n], Tensor)):
        size = "empty"
    elif isinstance(lead, Tensor) and not lead.is_nested:
        has_dim = type(dim) is int and -lead.dim() <= dim < lead.dim()
        size = "one" if (lead.size(dim) if has_dim else lead.numel()) == 1 else "many"
    return {"dtypes": [each or first for each in dtypes], "size": size, "options": options}


def _to_host(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, Tensor) or not value.is_cuda:
        return value
    if value.is_nested or value.layout != torch.strided or value._is_zerotensor():
        return value.cpu()
    host = torch.empty(0, dtype=value.dtype)
    return host.set_(
        value.untyped_storage().cpu(), value.storage_offset(), value.shape, value.stride()
    )


def _outcome(call: Callable[[], Any]) -> tuple[Record, Any]:
    try:
        result = call()
    except Exception as error:
        return {"error": type(error).__name__, "words": first_line(error)}, error
    results = result if isinstance(result, tuple) else () if result is None else (result,)
    return {"results": [_dtype_of(each) or "-" for each in results]}, result


class _Watch(TorchDispatchMode):
    def __init__(self, garbage_reads: Callable[[], int]) -> None:
        super().__init__()
        self.found: list[Record] = []
        self._garbage_reads = garbage_reads

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.name().removeprefix("aten::")
        leaves = tree_leaves((args, kwargs))
        keys = {_key_of(each) for each in leaves if isinstance(each, Tensor) and each.is_cuda}
        if any(isinstance(each, torch.device) and each.type == "cuda" for each in leaves):
            keys = keys or {"CUDA"}
        key = next((each for each in _KEYS if each in keys), None)
        action = RULES[name].actions.get(key) if key and name in RULES else None
        known = FUNCTIONS.get(name)
        is_composite = known and (known.delegate or any("Explicit" in k for k in known.keys))
        if key and action is None and is_composite and not op.is_view and name != "_to_copy":
            with self:
                return op.redispatch(
                    torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key)), *args, **kwargs
                )
        if action in (None, "direct", "decompose") or name.startswith(("empty", "set_", "resize_")):
            return op(*args, **kwargs)

        values = {each.name: each.default_value for each in op._schema.arguments}
        values.update(zip(list(values), args, strict=False), **kwargs)
        record = {"op": name, "key": key, **_describe(op, name, values)}
        record["deterministic"] = torch.are_deterministic_algorithms_enabled()
        record["shapes"] = str([each.dim() for each in leaves if isinstance(each, Tensor)])
        if (identity := str(record)) in _seen:
            return op(*args, **kwargs)
        _seen.add(identity)
        host_args, host_kwargs = tree_map(_to_host, (args, kwargs))
        reads_before = self._garbage_reads()
        record["cuda"], result = _outcome(lambda: op(*args, **kwargs))
        record["read_garbage"] = self._garbage_reads() > reads_before
        record["cpu"], _ = _outcome(lambda: op(*host_args, **host_kwargs))
        self.found.append(record)
        if "error" in record["cuda"]:
            raise result
        return result


_seen: set[str] = set()


def watch(call: Call, garbage_reads: Callable[[], int]) -> Record | None:
    """Leaves out the variants that meet no other kernel than the plain call does."""
    if call.is_held_out or re.search(" (out|in-place|channels-last|autocast)", call.name):
        return None
    mode = _Watch(garbage_reads)
    try:
        arguments = call.arguments()
        with mode:
            call.prepare(*arguments)()
    except Exception:
        pass  # the kernel's refusal is in its record
    return {"kernels": mode.found} if mode.found else None
