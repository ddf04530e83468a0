"""For --keep-going: packing a sequence whose lengths are on the GPU, which PyTorch refuses."""

import torch
from torch import Tensor

from _devcheck.blame.explainer import Operand
from _devcheck.support.simulation_state import state

from ..errors import native_reports, reporter


def pack_padded_sequence(data: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    __tracebackhide__ = True
    op = torch.ops.aten._pack_padded_sequence.default
    if lengths.is_cuda and reporter.current().carries_on_after("device-mismatch"):
        native_reports.misplaced_call(op.name(), [Operand("lengths", lengths, "host")], "")
        with state.unlisted_waits():
            lengths = lengths.cpu()
    composite = torch._C.DispatchKey.CompositeExplicitAutograd
    return op._op_dk(composite, data, lengths, batch_first)  # type: ignore[no-any-return]
