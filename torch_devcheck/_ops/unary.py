"""The checked unary functions: ``ceil(x, out=None)``, ``ceil_(x)`` and the rest."""

from collections.abc import Callable

from torch import Tensor
from torch.fx import Proxy
from torch.fx.node import has_side_effect

from .._symbolic import record
from . import scriptable
from .library import UNARY_NAMES, ops
from .scriptable import scripted_as

UnaryFunction = Callable[..., Tensor]


def _functions(name: str) -> dict[str, UnaryFunction]:
    packet, in_place_packet = getattr(ops, name), getattr(ops, f"{name}_")
    functional_op, out_op, in_place_op = packet.default, packet.out, in_place_packet.default
    scripted_function, scripted_in_place = scriptable.unary(packet, in_place_packet)

    # A traced graph calls these functions and not the overloads, which TorchScript cannot read.
    @has_side_effect
    @scripted_as(scripted_function)
    def function(x: Tensor, *, out: Tensor | None = None) -> Tensor:
        if type(x) is not Tensor and isinstance(x, Proxy):
            return record(x.tracer, function, x, out=out)
        if out is None:
            return functional_op(x)
        if type(out) is not Tensor and isinstance(out, Proxy):
            return record(out.tracer, function, x, out=out)
        out_op(x, out=out)
        return out

    @has_side_effect
    @scripted_as(scripted_in_place)
    def in_place(x: Tensor) -> Tensor:
        if type(x) is not Tensor and isinstance(x, Proxy):
            return record(x.tracer, in_place, x)
        in_place_op(x)
        return x

    function.__doc__ = f"``torch.{name}``, refusing an ``out`` on any other device than ``x``'s."
    in_place.__doc__ = f"``Tensor.{name}_``."
    made: dict[str, UnaryFunction] = {name: function, f"{name}_": in_place}
    for public_name, made_function in made.items():
        made_function.__name__ = made_function.__qualname__ = public_name
        made_function.__module__ = "torch_devcheck"
    return made


FUNCTIONS: dict[str, UnaryFunction] = {
    key: value for name in UNARY_NAMES for key, value in _functions(name).items()
}
