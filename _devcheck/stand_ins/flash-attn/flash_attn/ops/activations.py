"""The activations that models import."""

import torch
import torch.nn.functional as F
from torch import Tensor


def swiglu(x: Tensor, y: Tensor) -> Tensor:
    return (F.silu(x.float()) * y).to(torch.result_type(x, y))


def fast_gelu_impl(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def sqrelu_fwd(x: Tensor) -> Tensor:
    return F.relu(x).square().to(x.dtype)
