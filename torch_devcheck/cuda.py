"""A drop-in for ``torch.cuda.device`` that is also a ``torch.device``."""

from typing import Any, Self

import torch

from ._device import Device, DeviceLike, as_torch_device

__all__ = ["device"]


class device(Device):
    """A CUDA device whose ``with`` block changes the current device, and not the default one.

    As with ``torch.cuda.device``, ``None`` and ``"cuda"`` mean the device that is current now,
    and a negative index makes the block do nothing.
    """

    def __new__(cls, device: DeviceLike | None, index: int | None = None) -> Self:
        if isinstance(device, int) and device < 0:
            return super().__new__(cls, "cuda")
        plain = as_torch_device("cuda" if device is None else device, index)
        if plain.type != "cuda":
            raise ValueError(f"Expected a cuda device, but got: {plain}")
        chosen = torch.cuda.device(plain).idx
        return super().__new__(cls, "cuda", chosen if chosen >= 0 else None)

    @property
    def idx(self) -> int:
        return -1 if self.index is None else self.index

    def _contexts(self) -> list[Any]:
        return [torch.cuda.device(self.idx)]
