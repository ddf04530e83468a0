"""``torch.ops.devcheck``: the library, its Python registrations and the functions over it."""

from . import registration  # noqa: F401
from .functions import Comparison

__all__ = ["Comparison"]  # pickles name it here
