"""The fused cells of LSTM and GRU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    raw = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    admit, forget, new, emit = raw[0].sigmoid(), raw[1].sigmoid(), raw[2].tanh(), raw[3].sigmoid()
    cell = forget * cell + admit * new
    return emit * cell.tanh(), cell, torch.cat([admit, forget, new, emit], 1)


def lstm_cell_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    old_cell: Tensor,
    cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    admit, forget, new, emit = gates.chunk(4, 1)
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    squashed = cell.tanh()
    through_cell = _biased(grad_hidden * emit * (1 - squashed**2), grad_cell)
    grad_gates = torch.cat(
        [
            through_cell * new * admit * (1 - admit),
            through_cell * old_cell * forget * (1 - forget),
            through_cell * admit * (1 - new**2),
            grad_hidden * squashed * emit * (1 - emit),
        ],
        1,
    )
    return grad_gates, through_cell * forget, grad_gates.sum(0) if has_bias else None


def gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x, h = (
        _biased(from_input, input_bias).chunk(3, 1),
        _biased(from_hidden, hidden_bias).chunk(3, 1),
    )
    reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    new = (x[2] + reset * h[2]).tanh()
    return (hidden - new) * keep + new, torch.cat([reset, keep, new, hidden, h[2]], 1)


def gru_cell_backward(grad: Tensor, saved: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, new, hidden, hidden_new = saved.chunk(5, 1)
    grad_keep = grad * (hidden - new) * keep * (1 - keep)
    grad_new = grad * (1 - keep) * (1 - new**2)
    grad_reset = grad_new * hidden_new * reset * (1 - reset)
    for_input = torch.cat([grad_reset, grad_keep, grad_new], 1)
    for_hidden = torch.cat([grad_reset, grad_keep, grad_new * reset], 1)
    biases = (for_input.sum(0), for_hidden.sum(0)) if has_bias else (None, None)
    return for_input, for_hidden, grad * keep, *biases


KERNELS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
}
