"""For --keep-going: packing a sequence whose lengths are on the GPU, which PyTorch refuses."""

import torch
from torch import Tensor

from _devcheck.blame.explainer import Operand

from ..errors import misplacement, reporter


def pack_padded_sequence(data: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    __tracebackhide__ = True
    op = torch.ops.aten._pack_padded_sequence.default
    active = reporter.current()
    if lengths.is_cuda and (
        active.carries_on_after("device-mismatch") or active.tolerates(lengths)
    ):
        lengths = misplacement.moved_to_host(op.name(), [Operand("lengths", lengths, "host")], "")
    composite = torch._C.DispatchKey.CompositeExplicitAutograd
    return op._op_dk(composite, data, lengths, batch_first)  # type: ignore[no-any-return]
