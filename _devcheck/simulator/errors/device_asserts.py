"""Bad values, for which a CPU kernel raises and CUDA's asserts, ruining the process's context."""

import dataclasses
import re
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

import torch

from _devcheck.blame.explainer import Operand
from _devcheck.support.names import short_name

from ..rules.table import matching
from . import reporter

CANNOT_BE_CAUGHT = "on a GPU this cannot be caught, and every later CUDA call fails"


class Check(NamedTuple):
    ops: str  # as in rules.tsv
    # A pattern for the CPU's message, which leaves out the checks that CUDA makes on the host.
    words: str
    argument: str
    hint: str


_INDEX = "keep every index below the size of its dimension, or of the embedding table"
_LABEL = "keep every label from 0 to the number of classes less one, or set ignore_index"
_BOUNDS = r"index -?\d+ is out of bounds|index out of range in self|INDICES element is out of"
_PROBABILITY = "keep probabilities from 0 to 1, and look for NaN"
CHECKS = [
    Check("index.Tensor* _index_put_impl_", _BOUNDS, "indices", _INDEX),
    Check("index_select* gather* scatter*", _BOUNDS, "index", _INDEX),
    Check("index_add* index_copy* index_fill* index_reduce*", _BOUNDS, "index", _INDEX),
    Check("take take.out put_", "out of range: tried to access index", "index", _INDEX),
    Check("_embedding_bag _embedding_bag_forward_only", "valid range|idx >= 0", "indices", _INDEX),
    Check("embedding_renorm_", r"index -?\d+ out of range", "indices", _INDEX),
    Check("max_unpool[23]d*", "invalid max index", "indices", _INDEX),
    Check("nll_loss*", r"Target -?\d+ is out of bounds", "target", _LABEL),
    Check("multi_margin_loss*", "target out of range", "target", _LABEL),
    Check("binary_cross_entropy*", "of input should be between", "self", _PROBABILITY),
    Check("binary_cross_entropy*", "of target should be between", "target", _PROBABILITY),
    Check("bernoulli*", "p_in >= 0", "p", _PROBABILITY),
    Check(
        "multinomial*",
        "probability tensor contains|invalid multinomial distribution",
        "self",
        "keep the weights finite, none below 0 and some above",
    ),
    Check("poisson", "invalid Poisson rate", "self", "keep the rates at 0 or above"),
    Check("masked_scatter_", "< number of ones", "mask", "give a value for each True of the mask"),
    Check(
        "repeat_interleave.Tensor",
        "allocated size does not match",
        "repeats",
        "pass the sum of the repeats as output_size",
    ),
    Check("_assert_async*", "^(?!Boolean value of Tensor)", "self", "make the condition hold"),
]


def ops_among(names: list[str]) -> set[str]:
    return {name for check in CHECKS for name in matching(check.ops, names)}


def _describe_values(operand: Operand) -> str:
    tensor = operand.tensor.detach()
    if tensor.dtype == torch.bool or tensor.numel() == 0:
        return ""
    if tensor.isnan().any():
        return f"; `{operand.name}` has NaN"
    low, high = tensor.min().item(), tensor.max().item()
    values = f"holds {low:.9g}" if low == high else f"runs from {low:.9g} to {high:.9g}"
    return f"; `{operand.name}` {values}"


def raise_if_cuda_asserts(
    op: str,
    exception: type[Exception],
    words: str,
    operands: Sequence[Operand],
    frames: Sequence[FrameType],
) -> None:
    """`words` are those of the CPU kernel's `exception`."""
    __tracebackhide__ = True
    names = [op.removeprefix("aten::")]
    fitting = (c for c in CHECKS if any(matching(c.ops, names)) and re.search(c.words, words))
    if (check := next(fitting, None)) is None:
        return
    active = reporter.current()
    message = f"{short_name(op)} fails a device-side assert: {words.splitlines()[0].rstrip('.')}"
    finding = active.here("device-assert", message, op, f"{check.hint}; {CANNOT_BE_CAUGHT}")
    # Of several index tensors, the CPU's kernel does not say which is at fault.
    suspects = [each for each in operands if re.match(rf"{check.argument}\b", each.name)]
    if len(suspects) == 1:
        finding = dataclasses.replace(
            finding,
            message=message + _describe_values(suspects[0]),
            culprit=active.explainer.culprit_of(suspects[0], frames),
        )
    raise active.error(exception, words, finding)
