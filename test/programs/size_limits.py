"""Holds whatever answers as CUDA to both sides of each boundary in limits.tsv.

devcheck run --shapes-only test/programs/size_limits.py
PYTHONPATH=tools python -m referee --gibibytes 500 python test/programs/size_limits.py
"""

import csv
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

TABLE = Path(__file__).parent.parent / "tool/simulator/data/limits.tsv"


def maker(dtype: torch.dtype) -> Callable[..., Tensor]:
    return lambda *sizes: torch.empty(sizes, dtype=dtype, device="cuda").zero_()


def last(x: Tensor) -> Tensor:
    order = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    return torch.empty_like(x, memory_format=order)


def back(function: Callable[..., Tensor], *inputs: Tensor) -> Any:
    result = function(*(each.requires_grad_() for each in inputs))
    return torch.autograd.grad(result, inputs, torch.empty_like(result))


def attend(backend: str, query: Tensor, key: Tensor | None = None, **options: Any) -> Tensor:
    key = query if key is None else key
    with sdpa_kernel([getattr(SDPBackend, f"{backend}_ATTENTION")]):
        return F.scaled_dot_product_attention(query, key, key, **options)


NAMES = {
    **{"torch": torch, "F": F, "aten": torch.ops.aten, "last": last, "back": back},
    **{"f": maker(torch.float32), "h": maker(torch.float16), "d": maker(torch.float64)},
    **{"i": maker(torch.int64), "b": maker(torch.bool), "attend": attend},
    "deep": lambda rank, first=2: (first, *[1] * (rank - 1)),
    "reverse": lambda x: x.permute(*reversed(range(x.dim()))),
}


def verdict(code: str, n: int) -> str:
    try:
        eval(code, {**NAMES, "n": n})
    except RuntimeError as error:
        return f"{type(error).__name__}: {str(error).splitlines()[0]}"
    return "accepted"


def main() -> int:
    warnings.simplefilter("ignore")
    if referee := sys.modules.get("referee"):
        referee.skip_large_copies()
    release, agreed, judged = int(torch.__version__.split(".")[1]), 0, 0
    lines = (line for line in TABLE.read_text().splitlines() if line[0] != "#")
    for releases, code, most, refusal in csv.reader(lines, delimiter="\t"):
        oldest, _, newest = releases.partition("-")
        if int(oldest or 0) <= release <= int(newest or release):
            within, beyond = verdict(code, int(most)), verdict(code, int(most) + 1)
            is_refused = all(part in beyond for part in refusal.split("..."))
            if not (agrees := within == "accepted" and is_refused):
                print(f"{code}\n  at {most}: {within}\n  at one more: {beyond}")
            agreed, judged = agreed + agrees, judged + 1
    print(f"{agreed} of {judged} boundaries agree")
    return int(agreed < judged)


if __name__ == "__main__":
    sys.exit(main())
