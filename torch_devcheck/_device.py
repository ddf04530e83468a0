"""``Device``: one object that is a ``torch.device`` and also selects the current CUDA device."""

import contextlib
import threading
from types import TracebackType
from typing import Any, Self

import torch

DeviceLike = str | int | torch.device | torch.cuda.device | torch.Tensor


def as_torch_device(device: DeviceLike, index: int | None = None) -> torch.device:
    """The plain ``torch.device`` that `device` names or, for a tensor, is on."""
    if index is not None:
        if not isinstance(device, str):
            raise TypeError(f'an index goes with a device type such as "cuda", not {device!r}.')
        return torch.device(str(device), index)
    if isinstance(device, str | torch.device):
        return torch.device(device)
    if isinstance(device, torch.Tensor):
        return device.device
    if isinstance(device, torch.cuda.device):
        return torch.device("cuda", device.idx) if device.idx >= 0 else torch.device("cuda")
    if isinstance(device, int) and not isinstance(device, bool):
        return torch.device("cuda", device)
    raise TypeError(
        "expected a device: a string, a CUDA index, a torch.device, a torch.cuda.device or a "
        f"tensor, but got {type(device).__name__}."
    )


class _OpenBlocks(threading.local):
    """Kept per thread, not per object, so that one Device can be nested and shared."""

    def __init__(self) -> None:
        self.stack: list[contextlib.ExitStack] = []


_open_blocks = _OpenBlocks()


class Device(str):
    """A device that is accepted wherever ``torch.device`` is.

    ``with Device("cuda:1"):`` sets both the default device and the current CUDA device.

    ``torch.device`` cannot be subclassed, and PyTorch's argument parser takes only real devices
    and strings. So this is a ``str`` underneath, which ``isinstance`` also takes for a device.
    """

    _device: torch.device

    def __new__(cls, device: DeviceLike, index: int | None = None) -> Self:
        plain = as_torch_device(device, index)
        self = super().__new__(cls, str(plain))
        self._device = plain
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.device

    def __eq__(self, other: object) -> bool:
        # torch.load(map_location=...) compares it with strings.
        if isinstance(other, str):
            return str.__eq__(self, other)
        return self._device.__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return repr(self._device)

    def __reduce_ex__(self, protocol: object) -> str | tuple[Any, ...]:
        # As a plain device, so that checkpoints load under weights_only and without this package.
        return self._device.__reduce__()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _contexts(self) -> list[Any]:
        selects_gpu = self.type == "cuda" and self.index is not None
        return [torch.cuda.device(self.index), self._device] if selects_gpu else [self._device]

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as block:
            for context in self._contexts():
                block.enter_context(context)
            _open_blocks.stack.append(block.pop_all())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _open_blocks.stack.pop().close()

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return self._device.index

    @property
    def type(self) -> str:
        return self._device.type
