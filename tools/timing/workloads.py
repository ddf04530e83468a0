"""The calls of measurements.tsv, rebuilt from their descriptions, for fit.py to simulate.

For each line of its input, it prints the calls that one repetition makes.
"""

import collections
import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from _devcheck.simulator import native
from _devcheck.simulator.timing import costs

BF16 = torch.bfloat16
Repeat = Callable[[], object]


def values(*sizes: int, dtype: torch.dtype = torch.float32, grad: bool = False) -> Tensor:
    return torch.empty(*sizes, dtype=dtype, device="cuda").requires_grad_(grad)


def labels(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.long, device="cuda")


def twice(repeat: Repeat) -> Repeat:
    """The first leaves gradients, to which the second adds."""
    repeat()
    return repeat


def both_ways(layer: Callable[[Tensor], Tensor], x: Tensor) -> Repeat:
    seed = torch.empty_like(layer(x))
    return twice(lambda: layer(x).backward(seed))


@functools.lru_cache(maxsize=1)
def _timm_model(name: str) -> nn.Module:
    import timm

    with torch.device("meta"):
        model = timm.create_model(name)
    return model._apply(lambda it: torch.zeros(it.shape, dtype=it.dtype, device="cuda"))


def _timm(
    name: str, size: int, batch: int, is_last: bool
) -> tuple[nn.Module, Callable[[], Tensor]]:
    layout = torch.channels_last if is_last else torch.contiguous_format
    images = values(batch, 3, size, size).contiguous(memory_format=layout)
    model = _timm_model(name).to(memory_format=layout)
    return model, torch.autocast("cuda")(lambda: model(images))


def timm_infer(*facts: Any) -> Repeat:
    model, forward = _timm(*facts)
    model.eval()
    return torch.no_grad()(forward)


def timm_train(*facts: Any) -> Repeat:
    model, forward = _timm(*facts)
    optimizer = torch.optim.SGD(model.train().parameters(), 1e-4, momentum=0.9, foreach=False)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(forward().float(), labels(facts[2])).backward()
        optimizer.step()

    return step


def cross_entropy(rows: int, classes: int) -> Repeat:
    x, targets = values(rows, classes, grad=True), labels(rows)
    return twice(lambda: F.cross_entropy(x, targets).backward())


def head_loss(rows: int, width: int, classes: int) -> Repeat:
    x, head = (
        values(rows, width, dtype=BF16, grad=True),
        values(classes, width, dtype=BF16, grad=True),
    )
    return twice(lambda: F.cross_entropy(F.linear(x, head), labels(rows)).backward())


def gated_mlp(rows: int, width: int, inner: int) -> Repeat:
    gate, up = (values(inner, width, dtype=BF16, grad=True) for _ in range(2))
    down = values(width, inner, dtype=BF16, grad=True)

    def layer(x: Tensor) -> Tensor:
        return F.linear(F.gelu(F.linear(x, gate)) * F.linear(x, up), down)

    return both_ways(layer, values(rows, width, dtype=BF16, grad=True))


def layer_norm(rows: int, width: int) -> Repeat:
    return both_ways(nn.LayerNorm(width).cuda(), values(rows, width, grad=True))


def plain_rms_norm(rows: int, width: int) -> Repeat:
    weight = values(width, grad=True)

    def layer(x: Tensor) -> Tensor:
        wide = x.float()
        return weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)

    return both_ways(layer, values(rows, width, dtype=BF16, grad=True))


def rms_norm(rows: int, width: int) -> Repeat:
    layer, x = nn.RMSNorm(width).to("cuda", BF16), values(rows, width, dtype=BF16, grad=True)
    return twice(lambda: layer(x).sum().backward())


def group_norm(batch: int, channels: int, length: int) -> Repeat:
    layer = nn.GroupNorm(channels // 4, channels).cuda()
    return both_ways(layer, values(batch, channels, length, grad=True))


def softmax(rows: int, width: int, dtype: torch.dtype) -> Repeat:
    return both_ways(nn.Softmax(-1), values(rows, width, dtype=dtype, grad=True))


def total_variation(rows: int, classes: int) -> Repeat:
    p, q = values(rows, classes, grad=True).softmax(-1), values(rows, classes)
    return twice(lambda: (((p - q).abs() / 2).sum() / rows).backward(retain_graph=True))


def jensen_shannon(rows: int, classes: int) -> Repeat:
    log_q, log_p = values(rows, classes, grad=True).log_softmax(-1), values(rows, classes)

    def repeat() -> None:
        log_m = torch.lerp(log_q.exp(), log_p.exp(), 0.5).log()
        sides = [F.kl_div(log_m, it, reduction="none", log_target=True) for it in (log_p, log_q)]
        (sides[0].sum(-1) + sides[1].sum(-1)).mean().backward(retain_graph=True)

    return twice(repeat)


def linear(rows: int, columns: int, depth: int) -> Repeat:
    x, weight = values(rows, depth, dtype=BF16), values(columns, depth, dtype=BF16)
    return lambda: F.linear(x, weight)


def attention(batch: int, length: int, heads: int, shared_heads: int, size: int) -> Repeat:
    parts = [values(batch, it, length, size, dtype=BF16) for it in (heads, *[shared_heads] * 2)]
    return lambda: F.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)


def calls_of(workload: str) -> list[tuple[tuple, int]]:
    repeat = eval(workload)
    first = native.time_so_far()[0]
    repeat()
    counts = collections.Counter(each[0] for each in native.timed_intervals(first))
    return [
        (tuple(costs.table[it].call), count) for it, count in counts.items() if costs.table[it].call
    ]


for line in sys.stdin.read().splitlines():
    try:
        pickle.dump((line, calls_of(line)), sys.stdout.buffer)
    except Exception as error:
        print(line, repr(error)[:200], file=sys.stderr)
    sys.stdout.flush()
