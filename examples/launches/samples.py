"""From this folder: devcheck audit samples:our_kernel"""

from collections.abc import Iterator
from typing import Any

import torch


def our_kernel() -> Iterator[tuple[Any, ...]]:
    x = torch.ones(3, device="cuda")
    yield torch.ops.devcheck.compare, (x, x, 0.0, 0.0)
