"""The loss as a module."""

from typing import Any

import torch
from torch import Tensor

from .._checks import require_cuda
from ..ops.triton.cross_entropy import cross_entropy_loss


class CrossEntropyLoss(torch.nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: Any = None,
        return_z_loss: bool = False,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "none", "sum"):
            raise NotImplementedError("Only support reduction = 'mean' or 'none' or 'sum'")
        self.ignore_index, self.reduction = ignore_index, reduction
        self.label_smoothing, self.logit_scale = label_smoothing, logit_scale
        self.lse_square_scale, self.return_z_loss = lse_square_scale, return_z_loss
        self.inplace_backward, self.process_group = inplace_backward, process_group

    def forward(self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None) -> Any:
        __tracebackhide__ = True
        input, target = require_cuda("Only support CUDA tensors", input=input, target=target)
        scales = self.label_smoothing, self.logit_scale, self.lse_square_scale
        options = self.ignore_index, self.inplace_backward, self.process_group
        both = list(cross_entropy_loss(input, target, precomputed_lse, *scales, *options))
        if self.reduction != "none":
            count = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            both = [each.sum() / count for each in both]
        return tuple(both) if self.return_z_loss else both[0]
