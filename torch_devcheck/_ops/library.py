"""The loaded ops library. Modules that use ``torch.ops.devcheck`` import it from here."""

import torch

from _devcheck.builder import loader
from _devcheck.builder.library import OPS

BINARY = loader.load(OPS)
ops = torch.ops.devcheck
UNARY_NAMES: tuple[str, ...] = tuple(ops._unary_names())
