"""The loaded ops library. Modules that use ``torch.ops.devcheck`` import it from here."""

import torch

from ._native import loader
from ._native.library import OPS

BINARY = loader.load(OPS)
ops = torch.ops.devcheck
UNARY_NAMES: tuple[str, ...] = tuple(ops._unary_names())
