"""The checked unary functions: ``ceil(x, out=None)``, ``ceil_(x)`` and the rest."""

from collections.abc import Callable

import torch

from .library import UNARY_NAMES, ops

UnaryFunction = Callable[..., torch.Tensor]


def _functions(name: str) -> dict[str, UnaryFunction]:
    packet, in_place_op = getattr(ops, name), getattr(ops, f"{name}_").default
    functional_op, out_op = packet.default, packet.out

    def function(x: torch.Tensor, *, out: torch.Tensor | None = None) -> torch.Tensor:
        if out is None:
            return functional_op(x)
        out_op(x, out=out)
        return out

    def in_place(x: torch.Tensor) -> torch.Tensor:
        in_place_op(x)
        return x

    function.__doc__ = f"``torch.{name}``, refusing an ``out`` on any other device than ``x``'s."
    in_place.__doc__ = f"``Tensor.{name}_``."
    made: dict[str, UnaryFunction] = {name: function, f"{name}_": in_place}
    for public_name, made_function in made.items():
        made_function.__name__ = made_function.__qualname__ = public_name
        made_function.__module__ = "torch_devcheck"
    return made


FUNCTIONS = {key: value for name in UNARY_NAMES for key, value in _functions(name).items()}
