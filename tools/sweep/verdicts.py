"""What became of a call on whatever answers as CUDA here, and how two such verdicts differ."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .batches import Record
from .calls import GPU, Call, tensors_in

_ABOUT_TYPES = re.compile(
    r"not implemented for|not supported (for|on|with)"
    r"|(?i:dtype|scalar ?type|\btypes?\b)|Half|BFloat16|Float8"
)


def is_about_types(words: str) -> bool:
    return _ABOUT_TYPES.search(words) is not None


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _describe(tensor: Tensor) -> dict[str, Any]:
    facts = {
        "dtype": str(tensor.dtype),
        "device": "home" if tensor.device == GPU else str(tensor.device),
    }
    if tensor.is_nested or tensor.layout != torch.strided:
        return facts
    # The stride of a dimension that is never stepped along means nothing.
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    strides = [stride if size > 1 and tensor.numel() else None for size, stride in pairs]
    return {**facts, "sizes": list(tensor.shape), "strides": strides}


def judge(call: Call, garbage_reads: Callable[[], int] = lambda: 0) -> Record | None:
    reads_before = garbage_reads()
    try:
        run = call.prepare(*call.arguments())
    except Exception:
        return None  # the backward or `out=` form of a call that is refused itself
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            record: Record = {"results": list(map(_describe, tensors_in(run())))}
            record["waits"] = any("called a synchronizing" in str(each.message) for each in caught)
        except Exception as error:
            record = {"error": type(error).__name__, "words": first_line(error)[:300]}
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return {**record, "read_garbage": garbage_reads() > reads_before}


def why_unknown(referee: Record, other: Record | None) -> str | None:
    """Why the referee's verdict cannot be relied on, if it cannot."""
    lacks_memory = referee.get("words") == "CUDA error: out of memory"  # as without the cache
    if lacks_memory or "died" in referee or referee.get("error", "").endswith("MemoryError"):
        return "the referee crashed, hung or ran out of memory"
    if other and other.get("error") == "OutOfMemoryError" and " huge-" in other["call"]:
        return "the referee does not add up the memory of its tensors"
    if referee["read_garbage"]:
        refusal = referee if "error" in referee else other or {}
        if "error" in refusal and not is_about_types(refusal["words"]):
            return "the verdict follows from values that no kernel wrote"
    return None


def difference(referee: Record, other: Record) -> str | None:
    if other.get("died"):
        return "crash"
    if ("error" in referee) != ("error" in other):
        return "missed refusal" if "error" in referee else "false alarm"
    if "error" in referee:
        return "exception class" if referee["error"] != other["error"] else None
    if len(referee["results"]) != len(other["results"]):
        return None if referee["read_garbage"] else "results"
    for theirs, ours in zip(referee["results"], other["results"], strict=True):
        sizes_are_garbage = referee["read_garbage"] and theirs.get("sizes") != ours.get("sizes")
        for fact in ("dtype", "device", *(() if sizes_are_garbage else ("sizes", "strides"))):
            if theirs.get(fact) != ours.get(fact):
                return fact
    return "host wait" if referee["waits"] != other["waits"] else None
